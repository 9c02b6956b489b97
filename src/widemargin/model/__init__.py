"""Fitted models as plain values, with their prediction. Nothing here imports scikit-learn."""
