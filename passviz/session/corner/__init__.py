"""Corners a fault by lowering again and again: `bisect` and `reduce`."""
