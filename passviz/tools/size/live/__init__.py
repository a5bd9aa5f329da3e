"""The part of `size` that runs in the worker, and reads each finished program."""
