"""What the estimators share: the fit sequence, checks of input, and fitted attributes."""
