"""From a raw table to numbers. What it learns is plain data."""
