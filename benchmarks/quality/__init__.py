"""Test error, tuning results and the coverage of intervals and sets."""
