"""The checks that a standalone script may hold. passviz only copies these, and never calls them."""

from __future__ import annotations

import copy
import linecache
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.capture.pass_objects import handle_of
from passviz.tools.reduce.live.repro.stock_hooks import current_program


def compare(
    actual: Any,
    expected: Any,
    rtol: float | None,
    atol: float | None,
    by: float,
    said: str = "The results differ",
) -> None:
    """A tolerance of None goes by dtype, `by` being that of float32."""
    for got, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, torch.Tensor) and wanted.numel():
            usual = {torch.float32: by, torch.float64: by * 1e-6}.get(wanted.dtype, 0.1)
            usual *= wanted.is_floating_point()
            scale = float(wanted.abs().double().nan_to_num(0, 0, 0).max())
            torch.testing.assert_close(
                got,
                wanted,
                rtol=usual if rtol is None else rtol,
                atol=usual * scale / 5 if atol is None else atol,
                equal_nan=True,
                msg=lambda details: f"{said}. {details}",
            )


def run_on_runtime(pte: bytes, eager: Any, examples: Any, check: Callable[..., None]) -> None:
    runtime = import_module("executorch.runtime").Runtime.get()
    import_module("executorch.kernels.quantized")
    method = runtime.load_program(pte).load_method("forward")
    for _ in range(2):  # the second call shows whether state was kept
        args, kwargs = copy.deepcopy(examples)
        expected = pytree.tree_leaves(eager(*args, **kwargs))
        actual = method.execute(pytree.tree_leaves(copy.deepcopy(examples)))
        check(actual[-len(expected) :], expected)


def run_in_eager(lowered: Any, eager: Any, examples: Any, check: Callable[..., None]) -> None:
    results = []
    for module in (lowered, eager):
        args, kwargs = copy.deepcopy(examples)
        results.append(pytree.tree_leaves(module(*args, **kwargs)))
    check(*results)


def dynamic_sizes(program: Any) -> list[list[bool]]:
    inputs = program.graph.find_nodes(op="placeholder")
    values = (
        each.meta["val"] for each in inputs if each.name in program.graph_signature.user_inputs
    )
    return [[not str(size).isdecimal() for size in getattr(each, "shape", ())] for each in values]


def evaluate(thing: Any, examples: Any) -> Any:
    """Run a graph in mid-lowering. The interpreter keeps each node's value."""
    held: Any = handle_of(thing)
    module, program = held.module, current_program()
    if any("tosa." in str(getattr(each, "graph", "")) for each in module.modules()):
        raise RuntimeError("A graph with TOSA operators cannot be run in eager.")
    stored = {**program.constants, **program.state_dict} if program else {}
    specs = program.graph_signature.input_specs if program else ()
    weights = {spec.arg.name: stored[spec.target] for spec in specs if spec.target in stored}
    inputs = iter(pytree.tree_leaves(copy.deepcopy(examples)))
    names = [node.name for node in module.graph.find_nodes(op="placeholder")]
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    values = (weights[name] if name in weights else next(inputs) for name in names)
    interpreter.run(*values, enable_io_processing=False)
    return interpreter


def check_values(examples: Any, check: Callable[..., None], run: Any, given: Any) -> Any:
    """Hold the results of the graph after a pass against those of the graph before it."""

    def results(thing: Any) -> Any:
        interpreter = evaluate(thing, examples)
        return pytree.tree_leaves(interpreter.env[interpreter.graph.output_node()])

    expected, result = results(given), run()
    check(results(result if handle_of(result) else given), expected)
    return result


def check_meta(examples: Any, run: Any, given: Any) -> Any:
    """Hold each node's meta["val"] against what the node gives after a pass."""
    result = run()
    for node, value in evaluate(result if handle_of(result) else given, examples).env.items():
        if node.op == "call_function" and isinstance(value, torch.Tensor):
            val = node.meta.get("val")
            fits = isinstance(val, torch.Tensor) and val.dtype == value.dtype
            assert fits and val.shape == value.shape, (
                f'{node} has a stale meta["val"], {val}: it gives {value.dtype}, {value.shape}'
            )
    return result


def check_graph(examples: Any, run: Any, given: Any) -> Any:
    """The graph must be well formed after a pass, and still run."""
    result = run()
    kept: Any = handle_of(result) or handle_of(given)
    kept.graph.lint()
    evaluate(kept.module, examples)
    return result


def check_ensures(run: Any, given: Any) -> Any:
    """torch gives `ensures` the pass's input. This gives it the result."""
    result = run()
    run.func.__self__.ensures(getattr(handle_of(result), "module", given))
    return result


def check_claim(run: Any, given: Any) -> Any:
    before, result = str(given.graph), run()
    is_honest = result is None or result.modified or str(handle_of(result)[0]) == before  # type: ignore[index]
    assert is_honest, "The pass changes the graph, and reports no change."
    return result


def structure(module: Any) -> list[str]:
    """A module's graphs, whatever their nodes are called."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    places = {node: place for graph in graphs for place, node in enumerate(graph.nodes)}
    calls = ((node.target, node.args, node.kwargs) for node in places if node.op != "placeholder")
    return [str(torch.fx.node.map_arg(call, lambda node: f"%{places[node]}")) for call in calls]


def check_loop(function: str, head: str, run: Any, given: Any) -> Any:
    """The function's loop must end, and have nothing left to do in a second run of the pass."""
    turns: list[Any] = []

    def at_head(frame: Any, event: str, argument: Any) -> Any:
        source = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and source.strip() == head:
            modules = (v for v in frame.f_locals.values() if isinstance(v, torch.fx.GraphModule))
            turns.append(structure(next(modules, given)))
            assert len(turns) < 1000, "The pass does not settle: its loop goes on and on."
        return at_head

    def in_the_pass(frame: Any, event: str, argument: Any) -> Any:
        return at_head if frame.f_code.co_name == function else None

    earlier = sys.gettrace()
    sys.settrace(in_the_pass)
    try:
        result = run()
        module: Any = (handle_of(result) or handle_of(given))[1]  # type: ignore[index]
        turns[:] = [structure(module)]
        again: Any = handle_of(run.func(module, *run.args[1:], **run.keywords))
    finally:
        sys.settrace(earlier)
    turns.append(structure(again.module if again else module))
    assert all(turn == turns[0] for turn in turns), "The pass does not settle: it finds more to do."
    return result


def check_rounds(changes: list[Any], run: Any, given: Any) -> Any:
    """A pass that has to make the very same change again is being undone by another."""
    before, result = structure(handle_of(given)[1]), run()  # type: ignore[index]
    change = before, structure((handle_of(result) or handle_of(given))[1])  # type: ignore[index]
    assert change[0] == change[1] or change not in changes, "The manager does not settle."
    changes.append(change)
    return result
