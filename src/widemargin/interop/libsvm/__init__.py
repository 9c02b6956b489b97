"""LIBSVM's data, model and range files, and what svm-train, svm-predict and svm-scale do with them."""
