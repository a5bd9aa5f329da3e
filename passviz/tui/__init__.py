"""The Textual interface.

A key finds its action in `keymap`. The action's function in `handlers` changes `state`, and
`screen` has the `widgets` draw that. `wiring` joins these, and adds what each tool brings.

Imports `session`, `render` and what lies under them. It loads tools only through their table.
"""
