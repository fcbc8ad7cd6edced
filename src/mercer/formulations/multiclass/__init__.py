"""Classifiers of many classes, and the calibration of their probabilities."""
