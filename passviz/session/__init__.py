"""Starts workers and follows the traces that they write.

Imports `analysis`, `trace` and `switches`; never torch.
"""
