"""Makes the files of a bug report for `reduce`: a part of a model, and a script that lowers it."""
