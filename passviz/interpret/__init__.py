"""Runs a graph from the middle of any pipeline in eager mode, and compares two such runs."""
