"""The scikit-learn classes: validation and attributes, no algorithms."""
