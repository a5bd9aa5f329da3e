"""The terminal interface, built on Textual.

`keymap` maps a key to an action. The action's function in `handlers` updates `state`, and `screen`
then redraws the `widgets`. `wiring` connects these parts, and adds the keys and tabs of each tool
in `tools.TOOLS`.
"""
