"""Records what happens inside a pass, and groups it into iterations and rewrites."""
