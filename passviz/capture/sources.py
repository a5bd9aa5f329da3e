"""Names the lines that a trace refers to, and embeds the source around them.

Traces get attached to bug reports, so of the user's own files only the named functions go in.
"""

from __future__ import annotations

import ast
import linecache
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.resources import files
from pathlib import PurePath

from passviz.capture.locations import SourceLine
from passviz.trace import Source
from passviz.trace.writer import TraceWriter, encodable

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_MAX_CHARS = 1 << 20
_PUBLIC_PACKAGES = re.compile(r"-packages/(torch|torchao|executorch)/")
_WHOLE_FILE_LINES = 200  # of a longer public file, only the top-level definitions are embedded


class Sources:
    """Gives each file a short label that is unique within the trace, and embeds its source."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self.labels: dict[str, str] = {}  # by path
        self._embedded: dict[str, set[int]] = defaultdict(set)

    def name(self, line: SourceLine | None, embed: bool = True) -> str | None:
        if line is None:
            return None
        path, number = line
        label = self.labels.get(path) or self._new_label(path)
        if embed and number not in self._embedded[path]:
            self._embed(label, path, number)
        return f"{label}:{number}"

    def _embed(self, label: str, path: str, number: int) -> None:
        lines = linecache.getlines(path)
        if not _is_public(path):
            shown = set(_function_around("".join(lines), number))
        elif len(lines) > _WHOLE_FILE_LINES:
            shown = set(_definition_around(lines, number))
        else:
            shown = set(range(1, len(lines) + 1))
        self._embedded[path].update(shown, [number])
        kept = (
            line if at in shown else "\n"
            for at, line in enumerate(lines[: max(shown, default=0)], 1)
        )
        text = "".join(kept)
        if lines and len(text) <= _MAX_CHARS:
            self._writer.source(Source(label, encodable(path), text))

    def _new_label(self, path: str) -> str:
        parts = PurePath(encodable(path)).parts
        taken = set(self.labels.values())
        tails = ("/".join(parts[-length:]) for length in range(1, len(parts)))
        label = self.labels[path] = next(
            (tail for tail in tails if tail not in taken), encodable(path)
        )
        return label


def _is_public(path: str) -> bool:
    return bool(_PUBLIC_PACKAGES.search(path)) or path.startswith(f"{files('passviz.samples')}/")


def _definition_around(lines: Sequence[str], number: int) -> range:
    """Return the numbers of the lines of the top-level function or class around a line."""
    starts = [at for at, line in enumerate(lines, 1) if line.startswith(("def ", "class "))]
    start = max((at for at in starts if at <= number), default=1)
    return range(start, min((at for at in starts if at > number), default=len(lines) + 1))


def _function_around(text: str, number: int) -> Iterator[int]:
    """Yield the numbers of the lines of the innermost function around a line, and of the headers
    of the classes around that. Outside any function, it is the loop or the statement."""
    around = [node for node in _statements(text) if number in _span(node)]
    functions = (each for each in around[::-1] if isinstance(each, _FUNCTIONS))
    loops = (each for each in around if isinstance(each, ast.For | ast.While))
    chosen: ast.stmt | None = next(functions, None) or next(loops, None)
    if chosen is None and around and not hasattr(around[-1], "body"):
        chosen = around[-1]
    yield from _span(chosen) if chosen else [number]
    yield from (each.lineno for each in around if isinstance(each, ast.ClassDef))


@lru_cache(maxsize=8)
def _statements(text: str) -> list[ast.stmt]:
    """Return the statements of a file, outer ones first."""
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):  # the file has been edited since it was loaded
        return []


def _span(node: ast.stmt) -> range:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)
