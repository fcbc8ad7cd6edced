"""Duals with a box on each variable: SMO, and ADMM and an interior point for a large C."""
