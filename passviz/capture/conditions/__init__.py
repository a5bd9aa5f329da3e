"""Finds the condition that turned a node down, by tracing the real pass or partitioner.

Its functions are compiled again with a probe around each condition, which is handed the values
that the code computes anyway. Nothing is evaluated a second time.
"""
