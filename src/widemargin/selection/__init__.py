"""Choosing parameters by cross-validation: folds, the search, paths along C, SVCCV and SVRCV."""
