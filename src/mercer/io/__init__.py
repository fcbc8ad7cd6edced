"""Tables, LIBSVM and LIBLINEAR files, the .mercer format and ONNX."""
