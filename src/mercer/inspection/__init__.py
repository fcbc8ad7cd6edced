"""Inspection of a fitted model: importances, coefficients and effect curves."""
