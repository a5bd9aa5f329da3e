"""What needs live graphs: validity, numerics, why-not, the reducer and pdb.

Imports `capture` and `trace`.
"""
