"""Times programs on this machine: one op by op, or two against each other."""
