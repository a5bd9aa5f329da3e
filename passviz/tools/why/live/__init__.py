"""The part of `why` that runs in the worker."""
