"""Follows each graph and each node's identity, and describes what has changed as deltas."""
