"""The fitted model as plain arrays, and the one prediction routine."""
