"""Gram operators: a kernel matrix as the solvers see it, computed or stored."""
