"""LIBSVM's and LIBLINEAR's data and model files."""
