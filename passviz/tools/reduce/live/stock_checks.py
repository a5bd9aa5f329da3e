"""The checks that a standalone script may hold. passviz only copies these, and never calls them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.capture.pass_objects import handle_of
from passviz.tools.reduce.live.stock_hooks import current_program


def compare(actual: Any, expected: Any, rtol: float | None, atol: float | None, by: float) -> None:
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
                msg=lambda details: f"The results differ. {details}",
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
    interpreter.run(*(weights[name] if name in weights else next(inputs) for name in names))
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
