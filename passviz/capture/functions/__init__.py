"""Makes a pass of any function that edits a graph, although no class or manager declares it one.

`detected` is the general rule: it notices a function as soon as that works on a graph.
`intercepted` finds the user's functions before they are called, so that they can be switched off.
"""
