"""The sizes and cost estimates by which methods are chosen. They change the time of a fit, never what it certifies.

Read them as `thresholds.NAME` at the point of use, so that a test can lower them and reach a large path on small data.
Compiled code must be given them as arguments.
"""

# Kernel values


# The kernel solver

TINY_ROWS = 256  # With so few, float64 throughout and solving far past the tolerance cost next to nothing.


# Small problems in bulk


# Linear models


# Prediction


# Searches and calibration


# Clusters and GPUs
