"""The models of raw tables: ``MercerRegressor``, ``MercerClassifier`` and ``Tuned``."""
