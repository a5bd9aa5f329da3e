"""Starts workers and follows the traces that they write.

Imports `analysis` and what lies under it; never torch.
"""
