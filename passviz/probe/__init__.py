"""What needs live graphs: the checks, why-not, skipping rewrites, and pdb.

Imports `capture` and what lies under it.
"""
