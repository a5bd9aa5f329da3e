"""The Textual interface: one file a widget, one table of actions.

Imports `session`, `render` and what lies under them.
"""
