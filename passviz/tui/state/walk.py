"""Finds the tree item that each stepping key moves to. A function returns None if there is none."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from passviz.analysis.diff import meta_only
from passviz.render.steps import Folded
from passviz.trace import Step
from passviz.tui.state.tree import GROUP_KINDS, Item, StepLevels


def into(levels: StepLevels, item: Item) -> Item | None:
    inside = levels.inside(item)
    return _first_step(inside) or (inside[0] if inside else over(levels, item))


def over(levels: StepLevels, item: Item) -> Step | None:
    """Return the next step at this level or, after the last one, at an enclosing level."""
    following = (_first_step(levels.siblings(at, 1)) for at in (item, *levels.ancestors(item)))
    return next(filter(None, following), None)


def out(levels: StepLevels, item: Item) -> Item | None:
    return levels.parent(item)


def back(levels: StepLevels, item: Item) -> Item | None:
    return _first_step(levels.siblings(item, -1)) or levels.parent(item)


class ToChange(Protocol):
    """The type of `next_change` and `previous_change`."""

    def __call__(self, levels: StepLevels, item: Item, with_meta: bool = False) -> Step | None: ...


def next_change(levels: StepLevels, item: Item, with_meta: bool = False) -> Step | None:
    """Return the next step that changed a graph. This enters stages and partitions, not passes."""
    inner = _is_group(item) and _first_change(levels, levels.inside(item), 1, with_meta)
    return inner or _change_beside(levels, item, 1, with_meta)


def previous_change(levels: StepLevels, item: Item, with_meta: bool = False) -> Step | None:
    return _change_beside(levels, item, -1, with_meta)


def _change_beside(levels: StepLevels, item: Item, direction: int, with_meta: bool) -> Step | None:
    for at in (item, *levels.ancestors(item)):
        backs_out = direction < 0 and at is not item and not _is_group(at)
        if backs_out and _is_change(levels, at, with_meta):
            return _first_step([at])
        if found := _first_change(levels, levels.siblings(at, direction), direction, with_meta):
            return found
    return None


def _first_change(
    levels: StepLevels, items: Iterable[Item], direction: int, with_meta: bool
) -> Step | None:
    step = _first_step(item for item in items if _is_change(levels, item, with_meta))
    if step and _is_group(step):
        return _first_change(levels, levels.inside(step)[::direction], direction, with_meta) or step
    return step


def _first_step(items: Iterable[Item]) -> Step | None:
    return next((item for item in items if not isinstance(item, Folded)), None)


def _is_change(levels: StepLevels, item: Item, with_meta: bool) -> bool:
    """Return whether `n` stops at an item. Edits that cancel out count, so that cycling loops are
    seen.
    """
    if isinstance(item, Folded):
        return False
    if item.status in ("changed", "failed"):
        return with_meta or not meta_only(levels.trace, item)
    has_edits = item.span[0] < item.span[1]
    return has_edits and any(_is_change(levels, each, with_meta) for each in levels.inside(item))


def _is_group(item: Item) -> bool:
    return isinstance(item, Step) and item.kind in GROUP_KINDS
