"""Correctness on random problems and corrupted files."""
