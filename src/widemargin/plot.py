"""Plots on Matplotlib axes. Each draws on `ax`, or on a new figure, and returns the axes."""

from widemargin.report.charts import confusion, effect_of_C, error_curves, heat_map, importance, roc
from widemargin.report.geometry import boundary, losses

__all__ = ["boundary", "confusion", "effect_of_C", "error_curves", "heat_map", "importance", "losses", "roc"]
