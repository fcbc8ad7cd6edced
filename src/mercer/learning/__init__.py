"""Learns kernels from rows, and blends the models that they give."""
