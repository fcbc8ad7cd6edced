"""From a raw table to a dataset: its schema, cleaning, encoding, scaling and splits."""
