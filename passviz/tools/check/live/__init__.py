"""The half of `check` that runs in the worker: validity, values and the finished program."""
