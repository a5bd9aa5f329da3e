"""Reads the many shapes that passes, their inputs and their results come in."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from torch import fx
from torch.export import ExportedProgram
from torch.fx.passes.infra.pass_base import PassResult

from passviz.capture.locations import Line, definition, is_framework

NODE_HANDLERS = ("call_operator", "call_function", "call_getitem", "call_module", "placeholder")
_HOOKED_BASES = ("PassBase", "ExportedProgramPassBase", "PassManager")
_IN_PLACE = ("copy_", "add_", "sub_", "mul_", "div_", "clamp_", "fill_", "zero_", "numpy")
_ENTRIES = ("run", "call", *NODE_HANDLERS, "__call__", "__init__")


class Held(NamedTuple):
    """A graph, with whatever is known to hold it."""

    graph: fx.Graph
    module: Any = None
    programs: tuple[Any, ...] = ()  # the last is the surest


def held_by(thing: Any) -> Held | None:
    """The graph in a pass's argument or result."""
    if isinstance(thing, fx.GraphModule):
        return Held(thing.graph, thing)
    if isinstance(thing, ExportedProgram):
        return Held(thing.graph, thing.graph_module, (thing,))
    if isinstance(thing, fx.Graph):
        return Held(thing, thing.owning_module)
    if isinstance(thing, tuple):
        return held_by(thing[0]) if thing else None
    fields = getattr(thing, "__dict__", {})
    names = ("graph_module", "exported_program", "tagged_exported_program")
    return next((held_by(fields[name]) for name in names if name in fields), None)


def claim_of(result: Any) -> bool | None:
    claim = result if isinstance(result, bool) else getattr(result, "modified", None)
    return None if claim is None else bool(claim)


def programs_of(subject: Any) -> tuple[Any, ...]:
    """A pass that adds weights keeps the program that it adds them to."""
    fields = getattr(subject, "__dict__", {})
    return tuple(value for value in fields.values() if isinstance(value, ExportedProgram))


def author_of(runnable: Any) -> Any:
    """The pass inside its wrappers and adapters."""
    while True:
        fields = getattr(runnable, "__dict__", {})
        inner = fields.get("__wrapped__")
        if type(runnable).__name__ == "_ExportedProgramGraphPassAdapter":  # Arm's
            inner = fields.get("graph_pass")
        elif isinstance(runnable, partial):
            inner = runnable.func
        elif isinstance(runnable, MethodType) and runnable.__name__ in ("call", "__call__"):
            inner = runnable.__self__
        if inner is None:
            return runnable
        runnable = inner


def announces_itself(subject: Any) -> bool:
    """True where a hook on its class sees it run: a pass object, or a manager of others."""
    return any(kind.__name__ in _HOOKED_BASES for kind in type(subject).__mro__)


def unmodified(given: Any) -> Any:
    """What a pass returns when it has nothing to do."""
    if isinstance(given, ExportedProgram):
        return sys.modules["executorch.exir.pass_base"].ExportedProgramPassResult(given, False)
    return PassResult(given, False)


def name_of(subject: Any) -> str:
    if isinstance(subject, MethodType):
        return f"{type(subject.__self__).__name__}.{subject.__name__}"
    return subject.__name__ if inspect.isroutine(subject) else type(subject).__name__


class Code(NamedTuple):
    """The code that a pass's author wrote."""

    functions: tuple[FunctionType, ...]
    ranks: dict[str, int]  # its files, the most derived first
    at: Line | None
    handler: Line | None  # where it takes over from a retrace, if it does

    @property
    def bypasses_versions(self) -> bool:
        """True if it may write to a weight in a way that a tensor's version does not count."""
        names = {name for function in self.functions for name in function.__code__.co_names}
        return "data" in names and not names.isdisjoint(_IN_PLACE)


def code_of(subject: Any) -> Code:
    if isinstance(subject, MethodType):
        return _class_code(type(subject.__self__))._replace(at=definition(subject))
    if isinstance(subject, FunctionType):
        path = subject.__code__.co_filename
        return Code((subject,), {} if is_framework(path) else {path: 0}, definition(subject), None)
    return _class_code(type(subject))


def _class_code(kind: type) -> Code:
    methods = [
        (name, function)
        for base in kind.__mro__
        for name, function in methods_of(base)
        # torch's own passes are somebody's work too; only its base classes are not.
        if not is_framework(function.__code__.co_filename)
        or (base is kind and not inspect.isabstract(base) and base.__name__ != "ExportPass")
    ]
    files = dict.fromkeys(function.__code__.co_filename for _, function in methods)
    ranks = {path: rank for rank, path in enumerate(files)}

    def first(names: tuple[str, ...]) -> Line | None:
        found = [
            (ranks[f.__code__.co_filename], names.index(n), f) for n, f in methods if n in names
        ]
        return definition(min(found, key=lambda each: each[:2])[2]) if found else None

    return Code(tuple(f for _, f in methods), ranks, first(_ENTRIES), first(NODE_HANDLERS))


def methods_of(kind: type) -> Iterator[tuple[str, FunctionType]]:
    for name, member in vars(kind).items():
        function = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
        if isinstance(function, FunctionType):
            function = inspect.unwrap(function)
            if isinstance(function, FunctionType):
                yield name, function
