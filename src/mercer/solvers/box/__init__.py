"""Duals with a box on each variable: SMO, and an interior point for when that is slow."""
