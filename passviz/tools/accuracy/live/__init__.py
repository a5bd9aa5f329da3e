"""The part of `accuracy` that runs in the worker."""
