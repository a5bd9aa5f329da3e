"""Handles the different types that passes, their inputs and their results can have."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from torch import fx
from torch.export import ExportedProgram
from torch.fx.passes.infra.pass_base import PassResult

from passviz.capture.frameworks import PASS_BASE_NAMES, RESULT_FIELDS, adapted_pass, program_result

IdleResult = Callable[[Any], Any] | None  # makes a skipped function's result from its input

GRAPHS = (fx.GraphModule, fx.Graph, ExportedProgram)
_HOOKED_BASES = ("PassBase", "PassManager", *PASS_BASE_NAMES)


class GraphHandle(NamedTuple):
    """A graph, with the module and the exported programs that are known to contain it."""

    graph: fx.Graph
    module: Any = None
    programs: tuple[Any, ...] = ()  # the most reliable one is last


def handle_of(thing: Any) -> GraphHandle | None:
    """Return the graph in a pass's argument or result, or None."""
    if isinstance(thing, fx.GraphModule):
        return GraphHandle(thing.graph, thing)
    if isinstance(thing, ExportedProgram):
        return GraphHandle(thing.graph, thing.graph_module, (thing,))
    if isinstance(thing, fx.Graph):
        return GraphHandle(thing, thing.owning_module)
    if isinstance(thing, tuple):
        return handle_of(thing[0]) if thing else None
    fields = getattr(thing, "__dict__", {})
    names = ("graph_module", *RESULT_FIELDS)
    return next((handle_of(fields[name]) for name in names if name in fields), None)


def claim_of(result: Any) -> bool | None:
    claim = result if isinstance(result, bool) else getattr(result, "modified", None)
    return None if claim is None else bool(claim)


def programs_of(subject: Any) -> tuple[Any, ...]:
    """Return the exported programs in a pass's attributes. A pass that adds weights keeps one."""
    fields = getattr(subject, "__dict__", {})
    return tuple(value for value in fields.values() if isinstance(value, ExportedProgram))


def unwrapped_pass(runnable: Any) -> Any:
    """Return the pass inside any wrappers and adapters."""
    while True:
        fields = getattr(runnable, "__dict__", {})
        inner = fields.get("__wrapped__")
        if (adapted := adapted_pass(runnable)) is not None:
            inner = adapted
        elif isinstance(runnable, partial):
            inner = runnable.func
        elif isinstance(runnable, MethodType) and runnable.__name__ in ("call", "__call__"):
            inner = runnable.__self__
        if inner is None:
            return runnable
        runnable = inner


def is_pass_class(kind: type) -> bool:
    """Return whether this is a class of passes or of pass managers, which is hooked as a class."""
    return any(base.__name__ in _HOOKED_BASES for base in kind.__mro__)


def has_class_hook(subject: Any) -> bool:
    return is_pass_class(type(subject))


def unmodified(given: Any) -> Any:
    """Return the result that a pass gives when it has nothing to do."""
    if isinstance(given, ExportedProgram):
        return program_result(given, False)
    return PassResult(given, False)


def same(given: Any) -> Any:
    return given


def nothing(given: Any) -> None:
    return None


def name_of(subject: Any) -> str:
    if isinstance(subject, MethodType):
        return f"{type(subject.__self__).__name__}.{subject.__name__}"
    return subject.__name__ if inspect.isroutine(subject) else type(subject).__name__


def first_argument(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else next(iter(kwargs.values()), None)
