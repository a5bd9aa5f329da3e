"""Traces as text, terminal diagrams, Graphviz pictures and HTML.

Imports `analysis` and `trace`. Knows nothing of Textual or of workers.
"""
