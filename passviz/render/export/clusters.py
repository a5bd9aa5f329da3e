"""Finds the consecutive boxes that get a frame because they share a partition or a module."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from passviz.render.export.selection import SelectedNode
from passviz.render.groups import common_start, delegate_tag, enclosing

_DEEPEST = 3  # the deepest nesting of frames
_DEEPEST_MODULE = 16
# A module without submodules needs this many ops to get a frame. A Linear lowers to four.
_MIN_FRAMED_OPS = 5


class BoxCluster(NamedTuple):
    """The boxes inside one frame, as a range of indexes into their connected component."""

    kind: Literal["partition", "module"]
    label: str
    start: int
    stop: int
    depth: int


def find_clusters(
    component: Sequence[SelectedNode], floating: set[int], kinds: Collection[str]
) -> list[BoxCluster]:
    """Return the frames of one connected component, outer ones first.

    A module or partition that is interrupted by other nodes gets several frames.
    """
    paths = _module_paths(component, floating)
    is_op = [item.node.id not in floating for item in component]
    tags = _tags(component) if "partition" in kinds else [""] * len(component)
    clusters = []

    def add_modules(start: int, stop: int, level: int, depth: int) -> None:
        if depth == _DEEPEST:
            return
        names = [path[level] if len(path) > level else "" for path in paths[start:stop]]
        for name, first, last in _runs(names, start):
            inside = [paths[i] for i in range(first, last) if is_op[i]]
            if name and (len(set(inside)) > 1 or len(inside) >= _MIN_FRAMED_OPS):
                shared = common_start(inside)
                clusters.append(BoxCluster("module", shared[-1], first, last, depth))
                add_modules(first, last, len(shared), depth + 1)

    for tag, start, stop in _runs(tags, 0):
        if tag:
            clusters.append(BoxCluster("partition", f"partition {tag}", start, stop, 0))
        if "module" in kinds:
            add_modules(start, stop, 0, bool(tag))
    return clusters


def _runs(names: Sequence[str], start: int) -> Iterator[tuple[str, int, int]]:
    for name, run in groupby(names):
        stop = start + len(list(run))
        yield name, start, stop
        start = stop


def _tags(component: Sequence[SelectedNode]) -> list[str]:
    """Return the delegation tag of each box.

    An untagged input takes the tag of its neighbours, so that it does not split their partition.
    """
    own: list[tuple[str, ...] | None] = []
    for node, *_ in component:
        tag = delegate_tag(node)
        own.append((tag,) if tag or node.op != "placeholder" else None)
    sides = zip(_filled_forward(own), _filled_forward(own[::-1])[::-1], strict=True)
    return ["".join(common_start(pair)) for pair in sides]


def _module_paths(component: Sequence[SelectedNode], floating: set[int]) -> list[tuple[str, ...]]:
    """Return the enclosing modules of each box, such as `("layer1", "layer1.0")`.

    A box with no module of its own takes the modules of its neighbours.
    """
    own: list[tuple[str, ...] | None] = []
    for node, *_ in component:
        module = node.origin.module
        if node.id in floating or (node.origin.made_at and not module):
            own.append(None)
        else:
            own.append(enclosing(module)[:_DEEPEST_MODULE])
    previous, following = _filled_forward(own), _filled_forward(own[::-1])[::-1]
    return [
        after
        if item.node.is_weight or (item.node.id in floating and item.node.inputs)
        else common_start([before, after])
        for item, before, after in zip(component, previous, following, strict=True)
    ]


def _filled_forward(paths: Sequence[tuple[str, ...] | None]) -> list[tuple[str, ...]]:
    """Replace each None with the last path before it."""
    carried: list[tuple[str, ...]] = [()]
    for path in paths:
        carried.append(carried[-1] if path is None else path)
    return carried[1:]
