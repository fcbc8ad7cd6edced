"""Benchmarks of Mercer against other libraries: ``python -m benchmarks DATA_FOLDER``."""
