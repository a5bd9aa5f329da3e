"""Finds the turns of loops from the line events of `sys.settrace`.

Loop probes are much faster, but they cannot be put into a function that is already running.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from passviz.capture.loops.events import Loop
from passviz.capture.loops.loop_probes import may_edit
from passviz.capture.loops.loop_sites import (
    LOOPS,
    SCOPES,
    LoopSite,
    own_nodes,
    site_of,
    worklist_of,
)
from passviz.capture.loops.turns import Turns

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class SourceLoop(NamedTuple):
    """Where a loop lies in its file, and which variables say what each turn works on."""

    site: LoopSite
    body_line: int
    last_line: int
    is_while: bool
    test_is_call: bool
    variables: tuple[str, ...]  # a `for` loop's targets, or a `while` loop's worklist

    def contains(self, line: int) -> bool:
        return self.site.line <= line <= self.last_line


@dataclass
class _OpenLoop:
    source: SourceLoop
    loop: Loop
    in_head: bool = False  # the last line that ran was part of its `for` or `while` statement


class LineEvents:
    """Reports the loops of the frames that it follows to `Turns`."""

    def __init__(self, turns: Turns, tracer: Callable[..., Any]) -> None:
        self._turns, self._tracer = turns, tracer
        self._frames: dict[FrameType, tuple[list[SourceLoop], list[_OpenLoop]]] = {}

    @property
    def in_loop(self) -> bool:
        return any(opened for _, opened in self._frames.values())

    def follow(self, frame: FrameType) -> Callable[..., Any] | None:
        """Return the trace function for a new frame, if it has loops that may edit a graph."""
        loops = loops_of(frame.f_code) if may_edit(frame.f_code) else None
        if not loops:
            return None
        self._frames[frame] = loops, []
        return self._tracer

    def follow_running(self, frame: FrameType) -> None:
        """Follow a frame from the middle of its current line."""
        self._frames[frame] = loops_of(frame.f_code) or [], []
        frame.f_trace = self._tracer
        self.on_line(frame)

    def on_line(self, frame: FrameType) -> None:
        loops, opened = self._frames.get(frame, ([], []))
        line, turns = frame.f_lineno, self._turns
        while opened and not opened[-1].source.contains(line):
            self._leave(opened.pop())
        for depth, source in enumerate(each for each in loops if each.contains(line)):
            is_new = depth == len(opened)
            if is_new:
                if (loop := turns.open_loop(tuple(source.site))) is None:
                    return
                opened.append(_OpenLoop(source, loop))
            self._advance(opened[depth], frame, is_new)

    def on_return(self, frame: FrameType, aborted: bool = False) -> None:
        _, opened = self._frames.pop(frame, ([], []))
        for each in reversed(opened):
            each.loop.aborted = aborted
            self._leave(each)

    def leave_all(self, aborted: bool) -> None:
        for frame in reversed([*self._frames]):
            self.on_return(frame, aborted)
            if frame.f_trace is self._tracer:
                frame.f_trace = None

    def _advance(self, opened: _OpenLoop, frame: FrameType, is_new: bool) -> None:
        source, loop, turns = opened.source, opened.loop, self._turns
        was_in_head, opened.in_head = opened.in_head, frame.f_lineno < source.body_line
        if source.body_line == source.site.line:
            # The whole loop is on one line, whose event comes before the next item is taken.
            turns.begin_turn(loop, None, frame)
        elif source.is_while:
            if is_new or (opened.in_head and not was_in_head):
                worklist = next(map(frame.f_locals.get, source.variables), None)
                turns.begin_test(loop, source.test_is_call, worklist, frame)
            if loop.turn and source.site.retries and not opened.in_head:
                loop.turn.tried = True
        elif opened.in_head:
            turns.end_turn(loop)
        elif was_in_head or is_new:
            items = tuple(map(frame.f_locals.get, source.variables))
            turns.begin_turn(loop, items[0] if len(items) == 1 else items, frame)

    def _leave(self, opened: _OpenLoop) -> None:
        source = opened.source
        if opened.in_head and (source.site.counts or not source.is_while):
            opened.loop.exhausted = True
        self._turns.close_loop(opened.loop)


def loops_around(frame: FrameType) -> list[SourceLoop]:
    """Return the loops that a frame's current line is in, the outermost first."""
    return [loop for loop in loops_of(frame.f_code) or () if loop.contains(frame.f_lineno)]


def loops_of(code: CodeType) -> list[SourceLoop] | None:
    """Return a function's loops in source order, or None if its source cannot be found."""
    if code.co_flags & _SUSPENDS or (code.co_name.startswith("<") and code.co_name != "<module>"):
        return []  # A generator leaves its loops open while other code runs.
    return _loops_in(code.co_filename, code.co_name, code.co_firstlineno, _lines_id(code))


def _lines_id(code: CodeType) -> int:
    """Return a number that changes when a file is read again, as under `--watch`."""
    return id(linecache.getlines(code.co_filename))


@lru_cache(maxsize=4096)
def _loops_in(path: str, name: str, first_line: int, version: int) -> list[SourceLoop] | None:
    scope = _scopes("".join(linecache.getlines(path))).get((name, first_line))
    if scope is None:
        return None
    function = name if name != "<module>" else "script"
    loops = []
    for loop in own_nodes(scope, SCOPES):
        if isinstance(loop, LOOPS) and (site := site_of(loop, path)):
            if isinstance(loop, ast.While):
                variables = tuple((worklist_of(loop) or ())[:1])
            else:
                variables = tuple(n.id for n in ast.walk(loop.target) if isinstance(n, ast.Name))
            is_while = isinstance(loop, ast.While)
            test_is_call = isinstance(loop, ast.While) and isinstance(loop.test, ast.Call)
            lines = loop.body[0].lineno, loop.body[-1].end_lineno or loop.lineno
            site = site._replace(function=function)
            loops.append(SourceLoop(site, *lines, is_while, test_is_call, variables))
    return sorted(loops, key=lambda each: each.site.line)


@lru_cache(maxsize=16)
def _scopes(source: str) -> dict[tuple[str, int], ast.AST]:
    """Index a file's functions by name and first line, which is how their code identifies them."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user has seen them once, on import.
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    scopes: dict[tuple[str, int], ast.AST] = {("<module>", 1): tree} if source else {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            scopes[node.name, min([node.lineno, *(d.lineno for d in node.decorator_list)])] = node
    return scopes
