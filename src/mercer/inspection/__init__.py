"""What a fitted model rests on: importances, coefficients and effect curves."""
