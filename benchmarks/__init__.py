"""Times Mercer beside its peers: python -m benchmarks DATA_FOLDER."""
