"""Learns a kernel's parameters from data, by gradient descent."""
