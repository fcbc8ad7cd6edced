"""Models in the formats of other software: ONNX, LIBSVM and LIBLINEAR."""
