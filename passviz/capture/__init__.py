"""Watches passes run, in the process that runs them, and writes the trace.

All knowledge of torch's and ExecuTorch's internals lives here. Imports `trace` and `switches`.
"""
