"""Watches passes run, in the process that runs them, and writes the trace.

`recorder` is the way in. `hooks` call `flow_steps` and `pass_steps`, which describe graphs through
`snapshots` and look `inside` each pass. Imports `protocol`, `trace` and `switches`.
"""
