"""Finds the runs of boxes that share a partition or a module."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from passviz.render.export.selection import SelectedNode
from passviz.render.groups import common_start, delegate_tag, enclosing

_DEEPEST = 3  # frames inside frames
_DEEPEST_MODULE = 16
_WORTH_A_FRAME = 5  # ops of a module that has no submodules; a Linear makes four


class BoxCluster(NamedTuple):
    """A run of boxes that gets a frame, as a range of places in its piece."""

    kind: Literal["partition", "module"]
    label: str
    start: int
    stop: int
    depth: int


def find_clusters(
    piece: Sequence[SelectedNode], floating: set[int], kinds: Collection[str]
) -> list[BoxCluster]:
    """Outer ones come first. One that other nodes interrupt comes in several runs."""
    paths = _module_paths(piece, floating)
    is_op = [item.node.id not in floating for item in piece]
    tags = _tags(piece) if "partition" in kinds else [""] * len(piece)
    clusters = []

    def add_modules(start: int, stop: int, level: int, depth: int) -> None:
        if depth == _DEEPEST:
            return
        names = [path[level] if len(path) > level else "" for path in paths[start:stop]]
        for name, first, last in _runs(names, start):
            inside = [paths[i] for i in range(first, last) if is_op[i]]
            if name and (len(set(inside)) > 1 or len(inside) >= _WORTH_A_FRAME):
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


def _tags(piece: Sequence[SelectedNode]) -> list[str]:
    """An input that is first read halfway down a partition does not cut it in two."""
    own: list[tuple[str, ...] | None] = []
    for node, *_ in piece:
        tag = delegate_tag(node)
        own.append((tag,) if tag or node.op != "placeholder" else None)
    sides = zip(_carried(own), _carried(own[::-1])[::-1], strict=True)
    return ["".join(common_start(pair)) for pair in sides]


def _module_paths(piece: Sequence[SelectedNode], floating: set[int]) -> list[tuple[str, ...]]:
    """("layer1", "layer1.0") for each box. One with no module of its own goes by its place."""
    own: list[tuple[str, ...] | None] = []
    for node, *_ in piece:
        module = node.origin.module
        if node.id in floating or (node.origin.made_at and not module):
            own.append(None)
        else:
            own.append(enclosing(module)[:_DEEPEST_MODULE])
    previous, following = _carried(own), _carried(own[::-1])[::-1]
    return [
        after
        if item.node.is_weight or (item.node.id in floating and item.node.inputs)
        else common_start([before, after])
        for item, before, after in zip(piece, previous, following, strict=True)
    ]


def _carried(paths: Sequence[tuple[str, ...] | None]) -> list[tuple[str, ...]]:
    """Each gap filled with the last path before it."""
    carried: list[tuple[str, ...]] = [()]
    for path in paths:
        carried.append(carried[-1] if path is None else path)
    return carried[1:]
