"""Fit and prediction times of the estimators, against other libraries."""
