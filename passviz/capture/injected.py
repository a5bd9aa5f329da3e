"""Runs a user's pass beside one of the pipeline's own, in that pass's context."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import fx
from torch.fx.passes.infra.pass_base import PassResult

from passviz.capture.frameworks import program_result, takes_program
from passviz.capture.pass_objects import GraphHandle, claim_of, handle_of


@dataclass(frozen=True)
class InjectedPass:
    """A user's pass that runs beside another, as `--pass …@before:NAME` asks.

    The anchor is a pass's name, for all its runs, or Name#K.
    """

    build: Callable[[Any], list[Any]]  # given the exported program, where there is one
    where: str | None  # "before" or "after"
    anchor: str


def run_beside(
    extra: Any, held: GraphHandle, program: Any, call: Callable[[Any, Any], Any]
) -> bool:
    """The pipeline knows nothing of `extra`, so its result is moved into the pipeline's module."""
    if takes_program(extra) and program is not None:
        program._graph_module = held.module
    result = call(extra, program if takes_program(extra) else held.module)
    # As under a manager: a result that says nothing is kept, and an unmodified one is dropped.
    if claim_of(result) is False:
        return False
    returned = handle_of(result)
    if returned is not None and returned.module is not held.module:
        _move(returned.module, held.module)
    held.module.recompile()
    if program is not None and returned is not None and returned.programs:
        program._graph_signature = returned.programs[-1].graph_signature
    return True


def as_modified(result: Any) -> Any:
    """So that a manager takes up the graph, and updates the program's signature."""
    if isinstance(result, PassResult):
        return PassResult(result.graph_module, True)
    if claim_of(result) is False and (held := handle_of(result)) and held.programs:
        return program_result(held.programs[-1], True)
    return result


def _move(source: fx.GraphModule, target: fx.GraphModule) -> None:
    for node in source.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            name = node.target.partition(".")[0]
            value = getattr(source, name)
            if hasattr(target, name):
                delattr(target, name)
            setattr(target, name, value)
    target.graph = source.graph
