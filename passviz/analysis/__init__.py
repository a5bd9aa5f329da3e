"""Pure functions that analyse traces: diffs, node histories, comparisons and searches."""
