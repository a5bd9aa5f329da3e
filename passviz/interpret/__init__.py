"""Runs a graph from the middle of a pipeline in eager mode, as its backend means it."""
