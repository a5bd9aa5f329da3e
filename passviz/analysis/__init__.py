"""Pure functions of traces: diffs, lineage, comparisons and findings.

Imports `protocol`, `trace` and `switches`.
"""
