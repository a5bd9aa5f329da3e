"""Exports a whole trace as one HTML file that works offline.

`page` fills the template with data from `step_pages`, `node_table` and `answers`. JavaScript draws
that data: `app.js` tracks the current step and node, and each pane has its own script.
"""
