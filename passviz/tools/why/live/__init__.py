"""Finds what turned a node down, by listening to the real pass or partitioner as it decides.

Its functions are compiled again with a probe around each condition, which is handed the values
that the pass computes anyway. Nothing is evaluated a second time.
"""
