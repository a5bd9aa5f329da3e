"""The checks that need only a trace, one file each. `analysis.findings` lists them."""
