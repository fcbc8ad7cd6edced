"""Kernel formulas, the Gram operator and low-rank factors."""
