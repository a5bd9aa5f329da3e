"""The whole trace as one HTML file that needs no network.

`page` fills the template with the data that `step_pages`, `node_table` and `answers` word and lay
out. The scripts draw it: `app.js` holds the current place, and each pane has a file.
"""
