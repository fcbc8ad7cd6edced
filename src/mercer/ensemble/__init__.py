"""Fits the stacked ensemble of the default models, to arrays of numbers."""
