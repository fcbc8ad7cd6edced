"""The linear system of the squared loss with a kernel."""
