"""`reduce`: the smallest model with the same fault, and a script that shows it."""
