"""Hooks reads of `node.meta`, so that a change to it is attributed to its loop turn and line.

`meta` is a plain dict, so any code that reads the attribute may have changed it, and the node is
checked again. The source line is used only to avoid needless checks and to pick the line to show.
It never decides what changed.
"""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Literal, TypeVar

from torch import fx

from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.locations import FX_CORE, is_framework
from passviz.capture.loops.journal import Journal
from passviz.capture.snapshots.meta_text import BOOKKEEPING

Use = Literal["reads", "writes", "unknown"]
_Result = TypeVar("_Result")

_WRITE = re.compile(r"\.meta\b(\[.*\][\w.]*\s*[|+]?=[^=]|\.(pop|update|setdefault|clear)\()")
# This matches reads of keys that are never recorded, of values that are only compared, and of the
# keys alone.
_HARMLESS_READ = re.compile(
    rf"""\.meta(\[|\.get\()["']({"|".join(sorted(BOOKKEEPING))})["']"""
    r"|\.meta(\.get\([^()]*\)|\[[^\]]*\]) (==|!=|is) "
    r"| in [\w.]+\.meta\b(?![.\[])"
)
# These functions never write to `meta`, and account for half of all reads.
_READERS = (
    "torch.fx.graph:Graph._python_code",
    "torch._export.verifier:Verifier._check_graph_module",
)


class MetaHook:
    def __init__(self, installer: HookInstaller, journal: Journal) -> None:
        self._slot: Any = fx.Node.meta
        self._pauses: list[None] = []
        self._fetch = self._getter(journal)
        self._property: Any = property(self._fetch, self._slot.__set__)
        installer.patches.set(fx.Node, "meta", self._property)
        for path in _READERS:
            installer.hook(path, None, self.without_hook)

    def without_hook(self, work: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Call `work` with the hook turned off, for code in which it would only cost time.

        The property is changed in place. Each change to the class itself would make Python discard
        its specialized bytecode for nodes, and since 3.13 it stops specializing after a thousand
        changes.
        """
        self._pauses.append(None)
        self._property.__init__(self._slot.__get__, self._slot.__set__, None, "")
        try:
            return work(*args, **kwargs)
        finally:
            self._pauses.pop()
            if not self._pauses:
                self._property.__init__(self._fetch, self._slot.__set__, None, "")

    def _getter(self, journal: Journal) -> Callable[[fx.Node], Any]:
        watched, stale, thread = journal.tracks.watched, journal.tracks.stale, journal.guard.thread
        read, pauses = self._slot.__get__, self._pauses
        # Hashing a code object is slow, so the key uses its id, and the entry keeps it alive.
        uses: dict[tuple[int, int], tuple[Use, CodeType]] = {}

        def get_meta(node: fx.Node) -> Any:
            graph = node.graph
            # Since Python 3.12 a caller may have cached this function, and call it while it is off.
            if graph in watched and not (thread.busy or pauses):
                frame = sys._getframe(1)
                place = id(frame.f_code), frame.f_lasti
                use, _ = uses.get(place) or uses.setdefault(place, (_use_at(frame), frame.f_code))
                if use != "reads":
                    stale[graph][node] = None
                    journal.touched = True
                    if use == "writes":
                        journal.note_edit()
            return read(node)

        return get_meta


def _use_at(frame: FrameType) -> Use:
    path = frame.f_code.co_filename
    line = linecache.getline(path, frame.f_lineno)
    if _WRITE.search(line):
        return "unknown" if is_framework(path) else "writes"
    if line and path in FX_CORE:
        return "reads"
    harmless = ".meta" in line and ".meta" not in _HARMLESS_READ.sub("", line)
    return "reads" if harmless and "_(" not in line else "unknown"
