"""The half of `bisect` that runs in the worker."""
