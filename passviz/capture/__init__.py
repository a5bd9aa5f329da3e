"""Watches passes run, in the process that runs them, and writes the trace.

`recorder` is the way in. `hooks` know the frameworks, and call `flow_steps` and `pass_steps`, which
describe graphs through `snapshots` and follow each pass's `loops`.
"""
