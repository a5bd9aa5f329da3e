"""Runs a user's pass just before or after one of the pipeline's own passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import fx
from torch.fx.passes.infra.pass_base import PassResult

from passviz.capture.frameworks import program_result, takes_program
from passviz.capture.pass_objects import GraphHandle, claim_of, handle_of


@dataclass(frozen=True)
class InjectedPass:
    """A user's pass that runs before or after another, as `--pass …@before:NAME` asks.

    The anchor is a pass's name, which means all its runs, or Name#K.
    """

    build: Callable[[Any], list[Any]]  # called with the exported program, or with None
    where: str | None  # "before" or "after"
    anchor: str


def anchored_at(extras: Sequence[InjectedPass], name: str, run: int) -> list[InjectedPass]:
    """Return the passes that are placed beside one run of a pass."""
    return [extra for extra in extras if extra.anchor in (name, f"{name}#{run}")]


def run_around(
    extras: Sequence[InjectedPass],
    handle: GraphHandle,
    run_anchor: Callable[[GraphHandle], Any],
    call: Callable[[Any, Any], Any],
    known_program: Callable[[], Any],
    after_each: Callable[[GraphHandle], object] = lambda handle: None,
) -> Any:
    """Run a pass with the extras that are placed beside it, and return the pass's result.

    `known_program` gives the exported program, for a pass that gets only a graph module.
    """

    def run_extras(where: str, handle: GraphHandle) -> bool:
        changed = False
        for extra in (each for each in extras if each.where == where):
            program = handle.programs[-1] if handle.programs else known_program()
            for each in extra.build(program):
                changed |= _run_beside(each, handle, program, call)
                handle = handle._replace(graph=handle.module.graph)
                after_each(handle)
        return changed

    if changed := run_extras("before", handle):
        handle = handle._replace(graph=handle.module.graph)
    result = run_anchor(handle)
    changed |= run_extras("after", handle_of(result) or handle)
    return _as_modified(result) if changed else result


def _run_beside(
    extra: Any, handle: GraphHandle, program: Any, call: Callable[[Any, Any], Any]
) -> bool:
    """Run `extra`, and return whether it may have changed the graph. The pipeline does not know
    about this pass, so its result is moved into the pipeline's module."""
    if takes_program(extra) and program is not None:
        program._graph_module = handle.module
    result = call(extra, program if takes_program(extra) else handle.module)
    # As in a pass manager, the result is dropped only if it reports that nothing was modified.
    if claim_of(result) is False:
        return False
    returned = handle_of(result)
    if returned is not None and returned.module is not handle.module:
        _move(returned.module, handle.module)
    handle.module.recompile()
    if program is not None and returned is not None and returned.programs:
        program._graph_signature = returned.programs[-1].graph_signature
    return True


def _as_modified(result: Any) -> Any:
    """Mark a result as modified, so that its manager keeps the graph and updates the signature."""
    if isinstance(result, PassResult):
        return PassResult(result.graph_module, True)
    if claim_of(result) is False and (handle := handle_of(result)) and handle.programs:
        return program_result(handle.programs[-1], True)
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
