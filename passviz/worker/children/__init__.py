"""Records the lowerings that a program runs in its child processes.

`launching` tells each child where to write, `child` records it into a trace of its own, and
`merging` appends those traces to the main one when the program ends. A new interpreter is reached
through the `sitecustomize` module in `startup`.
"""
