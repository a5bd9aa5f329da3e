"""Where each of the debugger's verbs leads from an item of the tree. None means nowhere."""

from __future__ import annotations

from collections.abc import Iterable

from passviz.render.steps import Folded
from passviz.trace import Step
from passviz.tui.state.levels import GROUP_KINDS, Item, Levels


def into(levels: Levels, item: Item) -> Item | None:
    inside = levels.inside(item)
    return _first_step(inside) or (inside[0] if inside else over(levels, item))


def over(levels: Levels, item: Item) -> Step | None:
    """The next step at this level or, after the last, at the level around it."""
    following = (_first_step(levels.siblings(at, 1)) for at in (item, *levels.ancestors(item)))
    return next(filter(None, following), None)


def out(levels: Levels, item: Item) -> Item | None:
    return levels.parent(item)


def back(levels: Levels, item: Item) -> Item | None:
    return _first_step(levels.siblings(item, -1)) or levels.parent(item)


def next_change(levels: Levels, item: Item) -> Step | None:
    """It goes into stages and partitions, which only hold changes, but never into a pass."""
    inner = _is_group(item) and _first_change(levels, levels.inside(item), 1)
    return inner or _change_beside(levels, item, 1)


def previous_change(levels: Levels, item: Item) -> Step | None:
    return _change_beside(levels, item, -1)


def _change_beside(levels: Levels, item: Item, direction: int) -> Step | None:
    for at in (item, *levels.ancestors(item)):
        if direction < 0 and at is not item and _is_change(levels, at) and not _is_group(at):
            return _first_step([at])
        if found := _first_change(levels, levels.siblings(at, direction), direction):
            return found
    return None


def _first_change(levels: Levels, items: Iterable[Item], direction: int) -> Step | None:
    step = _first_step(item for item in items if _is_change(levels, item))
    if step and _is_group(step):
        return _first_change(levels, levels.inside(step)[::direction], direction) or step
    return step


def _first_step(items: Iterable[Item]) -> Step | None:
    return next((item for item in items if not isinstance(item, Folded)), None)


def _is_change(levels: Levels, item: Item) -> bool:
    """Edits that cancel out, as those of a loop that goes round in circles, are worth a stop."""
    if isinstance(item, Folded):
        return False
    if item.status in ("changed", "failed"):
        return True
    has_edits = item.span[0] < item.span[1]
    return has_edits and any(_is_change(levels, inner) for inner in levels.inside(item))


def _is_group(item: Item) -> bool:
    return isinstance(item, Step) and item.kind in GROUP_KINDS
