"""Tuned: search ranges, shared work along paths, and conformal intervals."""
