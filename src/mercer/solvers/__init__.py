"""The optimisation methods. Each takes arrays and a Gram operator, and returns a solution."""
