"""Costs outside one fit: start-up, the command line, Dask clusters and kernel throughput."""
