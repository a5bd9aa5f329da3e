"""Waits for the step that `passviz debug` names, and stops in the pass's own frame."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, MethodType
from typing import Any

from torch import fx

from passviz.capture.hooks.inductor.entries import is_matcher, pattern_code
from passviz.capture.locations import definition, is_framework
from passviz.capture.observer import IdOf, LiveGraph, LivePattern, LiveStep, Observer
from passviz.capture.pass_code import code_of
from passviz.capture.tracebacks import is_ours, message_of, real_cause
from passviz.tools.debug.live.debugger import PythonDebugger, is_visible
from passviz.tools.debug.stop import Stop

Announce = Callable[[str, dict[str, object]], PythonDebugger]

_ENTRIES = ("call", "run", "__call__", "placeholder", "output", "get_attr")


class Stopper(Observer):
    """Enters the debugger at a pass's entry, at one of its lines or patterns, or when it fails."""

    def __init__(self, stop: Stop, announce: Announce, refuse: Callable[[str], object]) -> None:
        self._stop, self._announce, self._refuse = stop, announce, refuse
        self._module: fx.GraphModule | None = None
        self._subject: Any = None
        self._waiting: object = None
        self._done = False
        self._is_inside = False  # the requested pass is running
        self._failed: LivePattern | None = None

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._module = graph.module
        is_wanted = (step.name, step.run) == (self._stop.name, self._stop.run)
        if is_wanted and step.already_running and self._stop.when in ("entry", "line"):
            self._refuse(
                f"Cannot stop there: passviz notices {step.name} only after it has started. "
                "Put a breakpoint() in it, or give --step a rewrite in one of its loops."
            )
        self.inner_pass_begins(step.name, step.run, step.subject)

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        stop = self._stop
        if (name, run) != (stop.name, stop.run):
            return
        self._subject, self._is_inside = subject, True
        if stop.when == "line":
            self._wait(lambda frame: frame.f_code.co_filename == stop.path, line=stop.line)
        elif stop.when == "entry":
            entries = _entries(subject, own_only=stop.works)
            self._wait(lambda frame: frame.f_code in entries if entries else is_visible(frame))

    def pattern_begins(self, pattern: LivePattern) -> None:
        stop = self._stop
        if self._is_inside and (pattern.name, pattern.tick) == (stop.pattern, stop.tick):
            # Only a GraphPatternEntry runs its handler now. For other entries, stop in `apply`.
            runs_now = type(pattern.entry).__name__ == "GraphPatternEntry"
            code = getattr(pattern_code(pattern.entry).replace, "__code__", None)
            self._wait(
                lambda frame: frame.f_code is code if runs_now and code else _is_apply(frame),
                current_node=pattern.node,
                match=pattern.match,
            )

    def pattern_ends(
        self, pattern: LivePattern, touched: Sequence[fx.Node], error: BaseException | None
    ) -> None:
        self._failed = pattern if error else None

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self._module = graph.module
        if not self._stop.name:
            self._subject = step.subject
        self.inner_pass_ends(step.name, step.run, error)

    def inner_pass_ends(self, name: str, run: int, error: BaseException | None) -> None:
        if (name, run) == (self._stop.name, self._stop.run):
            self._is_inside = False
            if self._waiting and sys.gettrace() is self._waiting:
                sys.settrace(None)
            self._post_mortem(error)

    def recording_ends(self, error: BaseException | None) -> None:
        # A crash always gets a post-mortem, whichever stop was requested.
        self._post_mortem(error)

    def _post_mortem(self, error: BaseException | None) -> None:
        if self._done or not isinstance(error, Exception):
            return
        self._done, cause = True, real_cause(error)
        if cause.__traceback__ and type(cause).__name__ != "BdbQuit":
            message = message_of(cause)
            heading = f"Post-mortem of {type(cause).__name__}: {message}"
            if failed := self._failed:
                debugger = self._enter_debugger(
                    f"{heading}\nRaised in {failed.name}.", failed.node, failed.match
                )
                places = filter(None, map(definition, pattern_code(failed.entry)))
                ranks = {path: 0 for path, _ in places if not is_framework(path)}
            else:
                debugger = self._enter_debugger(heading, None)
                ranks = code_of(self._subject).ranks if self._subject is not None else {}
            debugger.post_mortem(cause.__traceback__, ranks)

    def _wait(
        self,
        is_wanted: Callable[[FrameType], bool],
        line: int = 0,
        current_node: fx.Node | None = None,
        running: FrameType | None = None,
        match: Any = None,
    ) -> None:
        """Stop at the next line of a frame that `is_wanted` accepts, or of the `running` frame."""

        def on_call(frame: FrameType, event: str, arg: object) -> Any:
            return on_line if is_wanted(frame) else None

        def on_line(frame: FrameType, event: str, arg: object) -> Any:
            arrived = event in ("line", "opcode") and line in (0, frame.f_lineno)
            if not arrived or sys.gettrace() is not on_call:
                return on_line
            frame.f_trace_opcodes = False
            debugger = self._enter_debugger(f"Stopped in {self._stop.title}", current_node, match)
            return debugger.stop_on_this_line(frame)

        if running:
            # A `while` iteration starts in the middle of its line, before the test, so a line event
            # would come too late.
            source = linecache.getline(running.f_code.co_filename, running.f_lineno)
            running.f_trace, running.f_trace_opcodes = on_line, source.lstrip().startswith("while")
        self._waiting = on_call
        sys.settrace(on_call)

    def _enter_debugger(
        self, heading: str, current_node: fx.Node | None, match: Any = None
    ) -> PythonDebugger:
        module = (current_node.graph.owning_module if current_node else None) or self._module
        current = f", and _node is the current node ({current_node.name})" if current_node else ""
        matched = "" if match is None else " _match is the pattern's match."
        legend = f"_gm is the live graph module{current}.{matched} Type c to continue, q to quit."
        return self._announce(
            f"{heading}\n{legend}", {"_gm": module, "_node": current_node, "_match": match}
        )


class TurnStopper(Stopper):
    """Stops at one iteration of a loop.

    It is a separate class because receiving every iteration slows the lowering down.
    """

    _id_of: IdOf
    _is_due = False  # the requested pass is running, and the stop has not happened yet

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        super().pass_begins(step, graph)
        self._id_of = graph.id_of
        self._is_due = (step.name, step.run) == (self._stop.name, self._stop.run)

    def turn(
        self, step: LiveStep, tick: int, frame: FrameType, current_node: fx.Node | None
    ) -> bool:
        if self._is_due and self._is_the_turn(tick, current_node):
            self._is_due = False
            if is_ours(frame.f_code.co_filename):  # a retrace, which is about to call the pass
                self._wait(_is_handler, current_node=current_node)
            else:
                self._wait(lambda _: False, current_node=current_node, running=frame)
        return False

    def _is_the_turn(self, tick: int, current_node: fx.Node | None) -> bool:
        """Return whether this is the requested iteration.

        A pass may visit nodes in a different order in each run, so a rewrite is also identified by
        its node.
        """
        stop = self._stop
        node = self._id_of(current_node) if current_node and stop.node else None
        return tick >= stop.tick and node == stop.node if node else tick == stop.tick


def _is_handler(frame: FrameType) -> bool:
    name = frame.f_code.co_name
    return _is_entry(name) and not is_framework(frame.f_code.co_filename) and is_visible(frame)


def _is_apply(frame: FrameType) -> bool:
    return frame.f_code.co_name == "apply" and not is_ours(frame.f_code.co_filename)


def _is_entry(name: str) -> bool:
    return name in _ENTRIES or name.startswith("call_")


def _entries(subject: Any, own_only: bool) -> list[CodeType]:
    """Return the code objects in which a pass can start.

    These include its base classes' methods, which may return before the pass's own code runs.
    `own_only` keeps only those of the most derived file.
    """
    if is_matcher(subject):
        return [inspect.unwrap(type(subject).apply).__code__]
    if isinstance(subject, MethodType):
        return [subject.__func__.__code__]
    code = code_of(subject)
    named = (f.__code__ for f in code.functions if f is subject or _is_entry(f.__name__))
    entries = [each for each in named if each.co_filename in code.ranks]
    nearest = min((code.ranks[each.co_filename] for each in entries), default=0)
    return [each for each in entries if not own_only or code.ranks[each.co_filename] == nearest]
