"""A Gaussian process's marginal likelihood, and the search for its maximum."""
