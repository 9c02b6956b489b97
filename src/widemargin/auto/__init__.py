"""AutoSVM, and fitting, predicting and evaluating on files."""
