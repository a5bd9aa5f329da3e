"""The half of `delegation` that runs in the worker."""
