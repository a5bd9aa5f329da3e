"""Stores the layout of each finished program.

This monitor runs in every recording, so it must be cheap and must change nothing.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import IdOf, LiveGraph, LiveProgram
from passviz.capture.patches import Patches
from passviz.tools.size.result import ProgramLayout

if TYPE_CHECKING:
    from torch import fx

    from passviz.tools.size.live.files import DataOwners

_STORE = "executorch.exir._serialize._named_data_store"
_CALLERS_SEARCHED = 3


class SizeMonitor(Monitor):
    """Notes which node each delegate stores data for, and reads the program once it is made."""

    def __init__(self, context: MonitorContext) -> None:
        self._writer = context.writer
        self._id_of: IdOf = lambda node: None
        self._owners: DataOwners = {}
        self._patches = Patches()
        self._patches.after_import(_STORE, self._hook_store)
        self._caches: dict[bytes, int] = {}  # by the hash of a partition's commands
        self._patches.after_import("ethosu.vela.vela", self._hook_vela)

    def graph_appears(self, graph: LiveGraph) -> None:
        self._id_of = graph.id_of

    def program_finished(self, program: LiveProgram) -> None:
        from passviz.pte.program import program_of
        from passviz.tools.size.layout import npu_memory
        from passviz.tools.size.live.arenas import planned_arenas
        from passviz.tools.size.live.files import parts_with_nodes

        methods = {name: info.id for name, info in program.methods.items()}
        files = program_of(program.manager)
        parts = parts_with_nodes(program.manager, files, self._id_of, self._owners)
        arenas = planned_arenas(program.manager, self._id_of)
        npu = npu_memory(files, self._caches)
        self._writer.result(ProgramLayout(methods, tuple(parts), tuple(arenas), tuple(npu)))

    def recording_ends(self, error: BaseException | None) -> None:
        self._patches.remove()

    def _hook_vela(self, module: ModuleType) -> None:
        """Note the size of each partition's cache, which ExecuTorch drops from Vela's output."""
        import numpy as np

        original = module.main

        @wraps(original)
        def main(args: list[str] | None = None) -> Any:
            result = original(args)
            options = dict(each.partition("=")[::2] for each in args or ())
            output = Path(options.get("--output-dir", ""), "out_vela.npz")
            # Without it, the report says that the size is not known.
            with suppress(OSError, LookupError, ValueError), np.load(output) as data:
                key = xxh3_128_digest(data["cmd_data"].tobytes())
                self._caches[key] = int(data["scratch_fast_shape"][0])
            return result

        self._patches.set(module, "main", main)

    def _hook_store(self, module: ModuleType) -> None:
        original = module.NamedDataStore.add_named_data

        @wraps(original)
        def add_named_data(store: Any, key: str, *args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            # Otherwise this is one store being merged into another.
            if caller.f_globals is not vars(module):
                self._note_owner(key, caller)
            return original(store, key, *args, **kwargs)

        self._patches.set(module.NamedDataStore, "add_named_data", add_named_data)

    def _note_owner(self, key: str, frame: FrameType | None) -> None:
        """Find the node that named data belongs to, by looking for a node argument up the stack.

        The key is a hash of bytes that the backend has rearranged, so it does not identify the
        node. If the direct caller was given the node, the data is the node's value. If only an
        outer caller was, it is related data such as scales.
        """
        for depth in range(_CALLERS_SEARCHED):
            if frame is None:
                return
            if node := _node_argument(frame):
                if node_id := self._id_of(_before_quantization(node)):
                    self._owners.setdefault(key, {})[node_id] = depth == 0
                return
            frame = frame.f_back


def _node_argument(frame: FrameType) -> fx.Node | None:
    from torch import fx

    code, values = frame.f_code, frame.f_locals
    arguments = map(values.get, code.co_varnames[: code.co_argcount])
    return next((each for each in arguments if isinstance(each, fx.Node)), None)


def _before_quantization(node: fx.Node) -> fx.Node:
    while node.op == "call_function" and node.all_input_nodes:
        if "quantize" not in getattr(node.target, "__name__", ""):
            break
        node = node.all_input_nodes[0]
    return node


MONITOR = SizeMonitor
