"""Fits further members to all the rows on a Dask cluster, and stacks them with a sample's model."""
