"""Starts a pass step when a function that is in no pass begins to work on a graph.

The hooks on fx call here before each edit, and whenever a graph's nodes are listed. Listing them
starts the step only if an edit may follow, because a pass often changes weights before it changes
the graph. The function is already running by then, so it is followed with `sys.settrace`.
"""

from __future__ import annotations

import sys
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import fx

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.functions import callers
from passviz.capture.functions.callers import Caller
from passviz.capture.functions.editing_code import editing_lines, last_editing_line, may_edit_in
from passviz.capture.functions.naming import line_name, step_name
from passviz.capture.locations import frames_from
from passviz.capture.loops.line_events import LineEvents, loops_around, loops_of
from passviz.capture.loops.turns import Turns
from passviz.capture.pass_code import PassCode
from passviz.capture.pass_objects import handle_of
from passviz.capture.pass_runner import PassFacts
from passviz.capture.pass_steps import PassSteps, RunningPass, unknown_loops
from passviz.ownership import is_installed

DEFERS_INTERRUPTS = True  # read by `guard`

# A function that calls one of these has moved on from editing: it runs a model, or starts work in
# another thread or process. Its step ends there, and a later edit starts another.
_RUNS_A_MODEL = ("call_wrapped", "_wrapped_call_impl", "compile_wrapper")
_STARTS_WORK = ("threading", "concurrent.", "multiprocessing.", "subprocess")


@dataclass
class _DetectedCall:
    run: RunningPass
    caller: Caller
    lines: LineEvents
    last_line: int  # the function edits nothing after this line
    thread: int
    error: BaseException | None = None  # the exception that is on its way through the function
    built: fx.Graph | None = None  # the last graph that the function put together by itself


class DetectedFunctions:
    """Opens and closes the step of a function that was noticed while it ran."""

    def __init__(self, flow: FlowSteps, passes: PassSteps, turns: Turns) -> None:
        self._flow, self._passes, self._turns = flow, passes, turns
        self._journal, self._thread = flow.journal, flow.guard.thread
        self._call: _DetectedCall | None = None
        self._tracer = self._on_event  # `sys.gettrace` is compared with this very object

    def before_edit(self, graph: fx.Graph) -> None:
        if self._is_new_work(graph, sys._getframe(2)):
            self._consider(graph, sys._getframe(1))

    def before_search(self, graph: fx.Graph, frame: FrameType) -> None:
        """`frame` is about to go through the nodes of `graph`."""
        role = callers.role_of(frame.f_code.co_filename)
        if role in ("author", "utility") and self._is_new_work(graph, frame) and _will_edit(frame):
            self._consider(graph, frame)

    def graph_built(self, graph: fx.Graph) -> None:
        """A graph has been given its output node while a detected function runs."""
        if self._call and callers.responsible_caller(sys._getframe(1)):
            self._call.built = graph

    def is_model(self, graph: fx.Graph) -> bool:
        """Return whether a pass that the caller is about to run on `graph` is to be recorded."""
        caller = callers.responsible_caller(sys._getframe(1))
        return caller is not None and self._is_recorded(caller, graph)

    def before_step(self) -> None:
        """End the function's step ahead of another pass or a stage, unless that is part of one of
        its rewrites."""
        if self._call and self._thread.in_detected and self._may_end(self._call):
            self.end()

    def interrupt(self, error: BaseException | None) -> None:
        """End the function's step because the recording ends, as a `with` block in it may."""
        if call := self._call:
            call.error = error
            self.end(None, _failure(call))

    def end(self, result: Any = None, error: BaseException | None = None) -> None:
        call, self._call = self._call, None
        if call is None:
            return
        if sys.gettrace() is self._tracer:
            sys.settrace(None)
        if sys.getprofile() is self._tracer:
            sys.setprofile(None)
        call.lines.leave_all(aborted=error is not None)
        if handle_of(result) is None and call.built and call.built.owning_module is not None:
            descent = self._flow.tracks.descent(call.built)
            if descent and descent.track is call.run.track:
                result = call.built.owning_module
        try:
            self._passes.end(call.run, result, error)
        finally:
            if call.thread == threading.get_ident():
                self._flow.lock.release()

    def _is_new_work(self, graph: fx.Graph, frame: FrameType) -> bool:
        """Rule out quickly what cannot start a step: any part of a rewrite that is under way, a
        graph that has no output yet, and a lowering's own work."""
        if self._call and self._thread.in_detected and not self._may_end(self._call):
            return False
        if graph._root._prev.op != "output" and graph not in self._flow.tracks.watched:
            return False
        return not (self._flow.in_lowering and callers.is_upstream_work(frame))

    def _may_end(self, call: _DetectedCall) -> bool:
        # A debugger that takes over the tracing leaves no event for the function's return.
        if self._tracer not in (sys.gettrace(), sys.getprofile()) and not _is_running(call):
            return True
        journal = self._journal
        return not (call.caller.is_utility or journal.node_turn or journal.rebuilding)

    def _consider(self, graph: fx.Graph, frame: FrameType) -> None:
        flow = self._flow
        caller = callers.responsible_caller(frame)
        if caller is None or flow.guard.fault:
            return
        if self._call and self._thread.in_detected:
            if self._continues(self._call, caller, graph):
                return
            self.end()
        elif flow.lock.is_held_by_another() and self._is_in_running_pass(graph):
            return  # a thread that the pass has started, whose edits the pass's step takes in
        if self._is_recorded(caller, graph) and flow.take_turn():
            try:
                self._begin(caller, graph)
            finally:
                if self._call is None:
                    flow.lock.release()

    def _continues(self, call: _DetectedCall, caller: Caller, graph: fx.Graph) -> bool:
        """Return whether this is more work of the same function on the same model."""
        if not _is_running(call):
            return False
        if not self._is_in_running_pass(graph):
            return not self._is_recorded(caller, graph)
        return caller.frame is call.caller.frame or call.lines.in_loop

    def _is_in_running_pass(self, graph: fx.Graph) -> bool:
        descent = self._flow.tracks.descent(graph)
        running = self._passes.tracks
        track = descent.track if descent else None
        while track and track not in running:
            track = track.parent
        return track is not None

    def _is_recorded(self, caller: Caller, graph: fx.Graph) -> bool:
        flow = self._flow
        if not callers.is_upstream_work(caller.frame):
            return True
        # What a lowering does between its own passes leaves the graph half finished, so it is
        # recorded as a `between` step.
        if flow.in_lowering:
            return False
        return flow.tracks.is_whole(graph) or callers.was_handed_in(caller, graph)

    def _begin(self, caller: Caller, graph: fx.Graph) -> None:
        frame = caller.frame
        code, subject = frame.f_code, callers.running_function(frame)
        if subject is None:
            line = next((loop.site.line for loop in loops_around(frame)), frame.f_lineno)
            name = line_name(code.co_filename, line)
        else:
            line, name = code.co_firstlineno, step_name(subject)
        # Coverage tools and debuggers keep their trace function. Profiling has no line events.
        can_trace = sys.gettrace() is None
        if not can_trace and sys.getprofile() is not None:
            return
        notes = () if can_trace and loops_of(code) is not None else (unknown_loops([name]),)
        place = PassCode((), {code.co_filename: 0}, (code.co_filename, line), None)
        users = not is_installed(code.co_filename) if subject is None else None
        facts = PassFacts(name, code=place, notes=notes, users=users, detected=True)
        with self._flow.guard.muted():
            model = callers.model_of(caller, graph)
        run = self._passes.begin(subject, model, facts)
        if run is None:
            return
        lines = LineEvents(self._turns, self._tracer)
        last_line = last_editing_line(code)
        self._call = _DetectedCall(run, caller, lines, last_line, threading.get_ident())
        if can_trace:
            for each in caller.frames:
                lines.follow_running(each)
            sys.settrace(self._tracer)
        else:
            sys.setprofile(self._tracer)

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        call = self._call
        if call is None:
            return None
        is_own, is_innermost = frame is call.caller.frame, self._thread.in_detected
        if event == "call":
            if is_innermost and self._thread.in_pass and not self._journal.rebuilding:
                return self._on_call(call, frame)
        elif event == "line":
            if is_own:
                call.error = None
            call.lines.on_line(frame)
            is_past = is_own and frame.f_lineno > call.last_line and not call.lines.in_loop
            if is_past and frame.f_code.co_name == "<module>":
                self.end()
        elif event == "exception":
            # The end of a generator is reported as an exception in the loop that reads it.
            if is_own and argument[0] is not StopIteration:
                call.error = argument[1].with_traceback(argument[2])
        elif event == "return":
            if is_own:
                self.end(argument, _failure(call) if argument is None else None)
            else:
                call.lines.on_return(frame)
        return None

    def _on_call(self, call: _DetectedCall, frame: FrameType) -> Any:
        code, owner = frame.f_code, call.caller.frame
        moves_on = code.co_name in _RUNS_A_MODEL or (
            frame.f_back is owner and str(frame.f_globals.get("__name__")).startswith(_STARTS_WORK)
        )
        if moves_on and self._may_end(call):
            self.end()
        elif callers.role_of(code.co_filename) in ("author", "utility"):
            return call.lines.follow(frame) if sys.gettrace() is self._tracer else None
        return None


def _will_edit(frame: FrameType) -> bool:
    """Return whether an edit may follow the search that `frame` begins."""
    code = frame.f_code
    if code.co_name != "<module>" and max(editing_lines(code), default=0) >= frame.f_lineno:
        return True
    loops = loops_around(frame)
    return bool(loops) and may_edit_in(frame, loops[0].site.line, loops[0].last_line)


def _is_running(call: _DetectedCall) -> bool:
    return call.caller.frame in frames_from(sys._getframe())


def _failure(call: _DetectedCall) -> BaseException | None:
    """Return the exception that left the function, unless that had finished editing by then, as a
    test has by the time that one of its assertions fails."""
    was_editing = call.lines.in_loop or call.caller.frame.f_lineno <= call.last_line
    is_fault = isinstance(call.error, Exception | KeyboardInterrupt)
    return call.error if is_fault and (was_editing or call.caller.is_utility) else None
