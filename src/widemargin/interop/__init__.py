"""Other tools' formats and programs: LIBSVM and ONNX."""
