"""The notes by which a trace tells which live checks ran while it was recorded."""

GRAPHS_CHECKED = 'Each step was checked: its graph, meta["val"] and conditions.'
NUMERICS_CHECKED = "The graphs were run after each changing step."
NOT_CHECKED = "Not checked: "  # begins a note on what a live check had to leave out
