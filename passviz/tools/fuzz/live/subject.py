"""Catches a target in the real flow, so that it can be called again on other graphs."""

from __future__ import annotations

import copy
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Literal

import torch
from torch import fx
from torch.export import ExportedProgram

from passviz.capture.hooks.inductor.entries import (
    entries_of,
    is_matcher,
    pattern_code,
    pattern_name,
)
from passviz.capture.locations import frames_from
from passviz.capture.observer import LiveGraph, LiveStep, Observer
from passviz.capture.pass_code import code_of
from passviz.capture.pass_objects import unwrapped_pass
from passviz.capture.recorder import Recorder
from passviz.tools.fuzz.live.schemas import Vocabulary
from passviz.tools.reduce.live import changed_settings

_INDUCTOR_CONFIG = "torch._inductor.config"
_WHOLE_FILE_LINES = 400  # a longer file is likely to hold many passes


@dataclass
class GraphStyle:
    """What the graphs that a target is given look like."""

    weights: Literal["lifted", "inputs", "attributes"]
    meta: dict[str, Any]  # that of one of its calls
    is_edge: bool
    is_functional: bool
    backend: str  # the delegate whose pass it is
    verifiers: list[Any]
    config: dict[str, Any] | None  # Inductor's changed settings, under `torch.compile`


@dataclass
class Subject:
    """A pass or a pattern, with the arguments that the flow called it with."""

    runnable: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    style: GraphStyle
    host: str  # the outermost pass that it runs in
    entries: Sequence[Any] = field(default=())  # of a matcher

    @property
    def functions(self) -> list[FunctionType]:
        """The functions in which it decides what to rewrite."""
        if not self.entries:
            return list(code_of(self.runnable).functions)
        codes = map(pattern_code, self.entries)
        found = (f for c in codes for f in (c.check, c.search if c.search is c.replace else None))
        return [each for each in dict.fromkeys(found) if isinstance(each, FunctionType)]

    @property
    def acts_in_backend(self) -> bool:
        """Whether what it does may show only in a delegate's blob or in generated code."""
        lowers = (type(entry).__name__ == "LoweringPatternEntry" for entry in self.entries)
        return any(lowers) or bool(self.style.config is None and self.style.backend)

    def vocabulary(self) -> Vocabulary:
        sources = [repr(entry.pattern) for entry in self.entries[:1]]
        for function in self.functions:
            lines = linecache.getlines(function.__code__.co_filename)
            with suppress(OSError):
                is_short = len(lines) <= _WHOLE_FILE_LINES
                sources.append("".join(lines) if is_short else inspect.getsource(function))
        return Vocabulary.of("\n".join(dict.fromkeys(sources)))

    def call(self, module: fx.GraphModule, program: ExportedProgram | None) -> Any:
        """Run a fresh copy of the pass on another graph."""
        new = {fx.GraphModule: module, fx.Graph: module.graph, ExportedProgram: program}

        def replaced(value: Any) -> Any:
            return next((new[kind] for kind in new if isinstance(value, kind)), _copied(value))

        runnable = self.runnable
        if self.entries:
            runnable = runnable.apply
        elif isinstance(runnable, MethodType):
            runnable = MethodType(runnable.__func__, _rebuilt(runnable.__self__, replaced))
        elif not inspect.isroutine(runnable):
            runnable = _rebuilt(runnable, replaced)
        kwargs = {key: replaced(value) for key, value in self.kwargs.items()}
        return runnable(*map(replaced, self.args), **kwargs)

    @contextmanager
    def surroundings(self, fake_mode: Any) -> Iterator[None]:
        """Set up the state that Inductor's passes expect a compile to have set."""
        with ExitStack() as stack:
            if self.style.config is not None:
                from torch._inductor import config, virtualized

                stack.enter_context(config.patch(self.style.config))
                stack.enter_context(torch._guards.tracing(torch._guards.TracingContext(fake_mode)))
                stack.enter_context(virtualized.V.set_fake_mode(fake_mode))
                stack.enter_context(torch.no_grad())
            yield


class SubjectCatcher(Observer):
    """Keeps the first run of each target in a lowering."""

    def __init__(self, targets: Sequence[str]) -> None:
        self.subjects: dict[str, Subject] = {}
        self._targets = targets
        self._latest: tuple[Any, Any, Any] = None, None, None

    def attach(self, recorder: Recorder) -> None:
        """See each pass's arguments, which observers are not told."""
        run = recorder.passes.run

        def noting(subject: Any, given: Any, proceed: Any, *rest: Any) -> Any:
            self._latest = subject, given, proceed
            return run(subject, given, proceed, *rest)

        recorder.passes.run = noting  # type: ignore[method-assign, assignment]

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._host, self._graph = step.name, graph
        self.inner_pass_begins(step.name, step.run, step.subject)

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        if name not in self._targets or name in self.subjects or subject is None:
            return
        args, kwargs = self._arguments(subject)
        if is_matcher(subject):
            entries = list(entries_of(subject))
            self.subjects[name] = Subject(subject, args, {}, self._style(), self._host, entries)
        else:
            if not inspect.isroutine(subject):
                subject = _rebuilt(subject, _copied)  # as it is before it has run
            self.subjects[name] = Subject(subject, args, kwargs, self._style(), self._host)

    def matcher_begins(self, matcher: Any, graph: fx.Graph) -> None:
        for name in set(self._targets) - self.subjects.keys():
            if entries := [each for each in entries_of(matcher) if pattern_name(each) == name]:
                alone = copy.copy(matcher)
                alone.patterns = copy.copy(matcher.patterns)
                for key, group in matcher.patterns.items():
                    alone.patterns[key] = [e for e in group if any(e is own for own in entries)]
                self.subjects[name] = Subject(
                    alone, [graph], {}, self._style(), self._host, entries
                )

    def _arguments(self, subject: Any) -> tuple[list[Any], dict[str, Any]]:
        latest, given, proceed = self._latest
        kwargs: dict[str, Any] = {}
        if latest is subject:
            args = [given]
            if isinstance(proceed, partial):
                args, kwargs = list(proceed.args), proceed.keywords
        else:  # a function that was noticed at its first edit, and so is on the stack
            code = getattr(subject, "__code__", None)
            frame = next((f for f in frames_from(sys._getframe()) if f.f_code is code), None)
            names = code.co_varnames[: code.co_argcount] if code and frame else ()
            args = [frame.f_locals.get(name) for name in names if frame]
        receiver = getattr(subject, "__self__", subject)
        is_bound = bool(args) and (args[0] is receiver or unwrapped_pass(args[0]) is subject)
        return [_copied(each) for each in args[is_bound:]], kwargs

    def _style(self) -> GraphStyle:
        live = self._graph
        graph = live.graph or live.module.graph
        calls = [node for node in graph.nodes if node.op.startswith("call_")]
        is_edge = any(type(node.target).__name__ == "EdgeOpOverload" for node in calls)
        is_lifted = live.program and not isinstance(graph._codegen, fx.graph._PyTreeCodeGen)
        return GraphStyle(
            "inputs" if live.compile else "lifted" if is_lifted else "attributes",
            dict(calls[0].meta) if calls else {},
            is_edge,
            is_edge or live.info.role not in ("", "pre-grad"),
            live.info.backend,
            list(live.program.verifiers) if is_lifted else [],
            dict(changed_settings(_INDUCTOR_CONFIG)) if live.compile else None,
        )


def _copied(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, list | dict | set) else value


def _rebuilt(thing: Any, replaced: Callable[[Any], Any]) -> Any:
    new = copy.copy(thing)
    if attributes := getattr(new, "__dict__", None):
        attributes.update({key: replaced(value) for key, value in attributes.items()})
    if hasattr(new, "interpreter") and hasattr(new, "ExportTracer"):
        # An ExportPass keeps a tracer that refers back to it.
        new.tracer = new.ExportTracer(new, fx.graph.CodeGen())
    return new
