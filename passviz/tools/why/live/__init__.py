"""The half of `why` that runs in the worker."""
