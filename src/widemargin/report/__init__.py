"""Plots, the comparison of models, and its HTML page."""
