"""The fixed words by which a trace tells what the live checks did while it was recorded."""

GRAPHS_CHECKED = 'Each step was checked: its graph, meta["val"] and conditions.'
NUMERICS_CHECKED = "The graphs were run after each changing step."
RUNTIME_AGREES = "On ExecuTorch's runtime, the finished program agrees with eager."
NOT_CHECKED = "Not checked: "  # begins a note on what a live check had to leave out
SETTLED = "A second run settles it:"  # in the message of a finding that a switch put to the test
STILL_THERE = "It was still there when the lowering broke off."  # ends a finding's message
NO_VAL = 'has no meta["val"]'  # in the first line of a stale-meta finding
FAILS = "fails: "  # in that of a runtime finding, where the program gave no values at all


def is_coverage(note: str) -> bool:
    checked = (GRAPHS_CHECKED, NUMERICS_CHECKED, RUNTIME_AGREES)
    return note in checked or note.startswith(NOT_CHECKED)
