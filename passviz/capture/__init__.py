"""Records passes as they run, in the process that runs them, and writes the trace.

Start reading at `recorder`. The `hooks` patch each framework, and `functions` finds the passes that
are plain functions. Both call `flow_steps` and `pass_steps`, which describe graphs through
`snapshots` and split each pass into iterations and rewrites through `loops`.
"""
