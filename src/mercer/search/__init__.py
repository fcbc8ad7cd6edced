"""The search for an estimator's best parameters."""
