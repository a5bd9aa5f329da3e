"""Finds the model's line for nodes that `symbolic_trace` makes, which have no stack trace."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from typing import Any
from weakref import WeakKeyDictionary

from torch import fx

from passviz.capture.observer import LiveGraph
from passviz.capture.patches import Patches
from passviz.ownership import is_users_module


class ModelLines:
    """Notes the user's line as each node is traced. Call `close` at the end."""

    def __init__(self) -> None:
        self._places: WeakKeyDictionary[fx.Node, tuple[str, int]] = WeakKeyDictionary()
        self._patches = Patches()
        create = fx.Tracer.create_node

        def create_node(tracer: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
            node = create(tracer, *args, **kwargs)
            # Upstream's own tracers retrace a graph, and keep its stack traces.
            if type(tracer) is fx.Tracer or is_users_module(type(tracer).__module__):
                for frame, line in traceback.walk_stack(sys._getframe(1)):
                    if is_users_module(frame.f_globals.get("__name__", "")):
                        self._places[node] = frame.f_code.co_filename, line
                        break
            return node

        self._patches.set(fx.Tracer, "create_node", create_node)

    def close(self) -> None:
        self._patches.remove()

    def of(self, graph: LiveGraph) -> dict[int | None, str]:
        """Return the lines by node id, in the form "model.py:12: y.mul_(3)"."""
        nodes = (node for node in graph.module.graph.nodes if node in self._places)
        return {graph.id_of(node): _text(*self._places[node]) for node in nodes}


def _text(path: str, line: int) -> str:
    return f"{os.path.basename(path)}:{line}: {linecache.getline(path, line).strip()}".rstrip(": ")
