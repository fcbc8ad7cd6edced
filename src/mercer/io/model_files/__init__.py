"""The .mercer format."""
