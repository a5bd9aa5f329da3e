"""Hears what happens inside a pass, and shapes it into iterations and rewrites."""
