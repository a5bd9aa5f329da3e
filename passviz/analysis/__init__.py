"""Pure functions of traces: diffs, lineage, comparisons and findings.

Imports only `trace` and `switches`.
"""
