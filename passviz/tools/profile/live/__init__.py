"""The part of `profile` that runs in the worker, with torch."""
