"""What svm-train, svm-predict and svm-scale do, with their files and their printed lines."""
