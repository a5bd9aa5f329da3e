"""Groups nodes by the module that they come from and by their delegation tag."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, takewhile

from passviz.trace import Node


@lru_cache(maxsize=1 << 14)
def enclosing(module: str) -> tuple[str, ...]:
    """Return a module and its parents, outermost first: `a.b.c` gives `a`, `a.b` and `a.b.c`."""
    return tuple(accumulate(module.split("."), "{}.{}".format)) if module else ()


def shared_module(modules: Iterable[str]) -> str:
    """Return the innermost module that contains all of the given modules."""
    return ".".join(common_start(module.split(".") for module in modules))


def delegate_tag(node: Node) -> str:
    return next((value.strip("'\"") for key, value in node.meta if key == "delegation_tag"), "")


def common_start(paths: Iterable[Sequence[str]]) -> tuple[str, ...]:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in levels)
