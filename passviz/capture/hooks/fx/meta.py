"""Hears every fetch of `node.meta`, so that a change to it is pinned to its loop turn and line.

`meta` is a plain dict. Whoever fetches it is taken to have changed it, until that is checked. The
source line only saves needless checks and picks the line to show: it never decides what changed.
"""

from __future__ import annotations

import linecache
import re
import sys
from types import CodeType, FrameType
from typing import Any, Literal

from torch import fx

from passviz.capture.locations import FX_CORE, is_framework
from passviz.capture.loops.journal import Journal
from passviz.capture.patches import Patches

Use = Literal["reads", "writes", "unknown"]

_WRITE = re.compile(r"\.meta\b(\[.*\][\w.]*\s*[|+]?=[^=]|\.(pop|update|setdefault|clear)\()")
# Of `val`, of what is never described, of a value that is only compared, or of the keys alone.
_HARMLESS_READ = re.compile(
    r"""\.meta(\[|\.get\()["'](val|from_node|source_fn_stack|torch_fn)["']"""
    r"|\.meta\.get\([^()]*\) (==|!=|is) "
    r"| in [\w.]+\.meta\b(?![.\[])"
)


def install(patches: Patches, journal: Journal) -> None:
    watched, stale, thread = journal.tracks.watched, journal.tracks.stale, journal.guard.thread
    slot = fx.Node.meta
    read = slot.__get__
    # Hashing a code object reads all of it, so its id is the key, and the entry keeps it alive.
    uses: dict[tuple[int, int], tuple[Use, CodeType]] = {}

    def get_meta(node: fx.Node) -> Any:
        graph = node.graph
        if graph in watched and not thread.busy:
            frame = sys._getframe(1)
            place = id(frame.f_code), frame.f_lasti
            use, _ = uses.get(place) or uses.setdefault(place, (_use_at(frame), frame.f_code))
            if use != "reads":
                stale[graph][node] = None
                journal.touched = True
                if use == "writes":
                    journal.note_edit()
        return read(node)

    patches.set(fx.Node, "meta", property(get_meta, slot.__set__))


def _use_at(frame: FrameType) -> Use:
    path = frame.f_code.co_filename
    line = linecache.getline(path, frame.f_lineno)
    if _WRITE.search(line):
        return "unknown" if is_framework(path) else "writes"
    if line and path in FX_CORE:
        return "reads"
    harmless = ".meta" in line and ".meta" not in _HARMLESS_READ.sub("", line)
    return "reads" if harmless and "_(" not in line else "unknown"
