"""Solvers that work on w directly, for linear and low-rank models."""
