"""The reasoning behind `bisect` and `reduce`: what to try next, and what a run has shown."""
