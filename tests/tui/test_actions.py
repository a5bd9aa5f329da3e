"""The one table of actions, and the page that lists it."""

from collections import Counter
from pathlib import Path

from passviz.tui.actions import ACTIONS, GROUPS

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


def test_the_manual_lists_the_keys_as_they_are():
    assert PAGE.read_text("utf-8").partition("## All keys\n\n")[2] == "\n".join(tables())
