"""Runs each graph on real values, and finds the step and the node at which they change."""
