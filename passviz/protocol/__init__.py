"""What the viewing side and a worker agree on: requests, answers and the names in them.

None of it is stored, so unlike a trace it may change between releases. Imports `trace` and
`switches`.
"""
