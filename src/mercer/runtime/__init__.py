"""Compilation, threads, the memory budget, progress and cancellation."""
