"""The Textual interface. A key finds its verb in `actions`, the verb changes `state`, and
`debugger` has the `widgets` draw that.

Imports `session`, `render` and what lies under them.
"""
