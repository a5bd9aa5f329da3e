"""The part of `bisect` that runs in the worker."""
