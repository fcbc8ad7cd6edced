"""Stand-ins for LIBSVM's and LIBLINEAR's programs."""
