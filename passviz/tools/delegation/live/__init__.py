"""The part of `delegation` that runs in the worker."""
