"""Design matrices of linear and Nystrom models, and low-rank factors of a kernel matrix."""
