"""The scikit-learn classes: parameters, attributes, and which problem to pose."""
