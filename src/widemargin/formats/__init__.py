"""Files: models, LIBSVM data and tables."""
