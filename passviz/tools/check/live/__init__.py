"""The part of `check` that runs in the worker, where the live graphs and their weights are."""
