"""Poses each model's problem for the solvers, and makes a model of their answer."""
