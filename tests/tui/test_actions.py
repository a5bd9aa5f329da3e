"""The keymap, and the page that lists it."""

from collections import Counter
from pathlib import Path
from typing import get_args

from passviz.tui.handlers.table import HANDLERS
from passviz.tui.keymap import PaneKind
from passviz.tui.wiring import load_wiring

WIRING = load_wiring()
ACTIONS, GROUPS = WIRING.keymap.actions, WIRING.keymap.groups
PAGE = Path(__file__).parents[2] / "docs" / "keys.md"


def tables():
    for title, actions in GROUPS.items():
        rows = [
            f"| {' '.join(f'`{key}`' for key in action.key_labels)} | {action.help} |"
            for action in actions
        ]
        yield "\n".join([f"### {title}", "", "| key | action |", "|---|---|", *rows, ""])


def test_no_key_and_no_name_is_taken_twice():
    keys = Counter(key for action in ACTIONS.values() for key in action.keys.split())
    assert [key for key, count in keys.items() if count > 1] == []
    assert len(ACTIONS) == sum(map(len, GROUPS.values()))


def test_every_action_has_a_handler_and_every_hint_an_action():
    assert ACTIONS.keys() <= WIRING.handlers.keys()
    assert HANDLERS.keys() <= ACTIONS.keys()
    for pane in get_args(PaneKind):
        assert WIRING.keymap.hints(pane).keys() <= ACTIONS.keys()


def test_the_manual_lists_the_keys_as_they_are():
    assert PAGE.read_text("utf-8").partition("## All keys\n\n")[2] == "\n".join(tables())
