"""Intervals, prediction sets, decision thresholds and novelty scores, from held-out rows."""
