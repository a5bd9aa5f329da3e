"""Runs post-training quantization for --quantize, and warns about surprising results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.backends.backend import is_quantized
from passviz.backends.dynamic import export_again, input_values
from passviz.errors import InputError

_WEIGHTED = ("aten::linear", "aten::conv", "aten::addmm", "aten::mm", "aten::matmul")


def check_can_quantize(program: ExportedProgram) -> None:
    if is_quantized(program):
        raise InputError("The model is quantized already. Drop --quantize.")
    if program.dialect == "EDGE":
        raise InputError(
            "The model is in the edge dialect, which no quantizer takes. Drop --quantize, or save "
            "it from before to_edge."
        )
    if any(isinstance(value, torch.SymInt) for value in input_values(program)):
        raise InputError(
            "--quantize cannot keep an integer input dynamic. Quantize the model before you save "
            "it, or record your own script with `passviz run`."
        )
    if program.example_inputs is None:
        raise InputError(
            "--quantize needs the model's example inputs, and it was saved without any. "
            "Set `program.example_inputs = (args, kwargs)` before torch.export.save."
        )


def quantize(
    program: ExportedProgram,
    quantizer: Any,
    samples: Sequence[Any] = (),
    on_prepared: Callable[[fx.GraphModule], None] | None = None,
) -> ExportedProgram:
    """Quantize a program, calibrating on (args, kwargs) `samples` or on its example inputs."""
    # This takes a second to import, which a float lowering need not pay.
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    # Arm's passes cannot retrace the call that checks the guards.
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    if on_prepared:
        on_prepared(prepared)
    _calibrate(prepared, program, samples or [program.example_inputs])
    return export_again(convert_pt2e(prepared), program, program.example_inputs)


def _calibrate(prepared: torch.nn.Module, program: ExportedProgram, samples: Sequence[Any]) -> None:
    """Run the samples, and undo what the model does to its own buffers and inputs."""
    # Observers are modules, whose buffers must keep what they learn.
    own = set(program.graph_signature.buffers)
    buffers = [(each, each.clone()) for name, each in prepared.named_buffers() if name in own]
    with torch.no_grad():
        for sample in samples:
            args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, sample)
            prepared(*args, **kwargs)
        for buffer, before in buffers:
            buffer.copy_(before)


def quantizer_warnings(prepared: fx.GraphModule, was_decomposed: bool) -> Iterator[str]:
    """Yield a warning for each thing that the quantizer silently left in float or duplicated."""
    nodes = prepared.graph.nodes
    advice = (
        " The model was saved after run_decompositions(), and quantizers match operators such as "
        "linear and conv2d whole. Save it from before that."
    ) * was_decomposed
    in_float = Counter(_operator(node) for node in nodes if _reads_float_weight(node))
    if not any(map(_is_observer, nodes)):
        found = Counter(filter(None, map(_operator, nodes)))
        has = f" Its operators are {_listed(found)}." if found else ""
        yield f"The quantizer annotated nothing, so the model stays in float.{has}{advice}"
    elif in_float:
        yield f"The quantizer left the weights of {_listed(in_float)} in float.{advice}"
    for weight in prepared.graph.find_nodes(op="get_attr"):
        observers = {
            prepared.get_submodule(user.target) for user in weight.users if _is_observer(user)
        }
        plain = [user.name for user in weight.users if not _is_observer(user)]
        if getattr(weight.meta.get("val"), "ndim", 0) > 1 and len(observers) + bool(plain) > 1:
            how = f"{plain[0]} still reads it in float" if plain else "its readers differ in scale"
            yield (
                f"The quantizer unties the shared weight {weight.target}: {how}, so the program "
                "stores more than one copy."
            )


def _is_observer(node: fx.Node) -> bool:
    return node.op == "call_module"


def _operator(node: fx.Node) -> str:
    return node.target._schema.name if isinstance(node.target, torch._ops.OpOverload) else ""


def _reads_float_weight(node: fx.Node) -> bool:
    def is_weight(operand: fx.Node) -> bool:
        if _operator(operand) in ("aten::permute", "aten::t", "aten::transpose"):
            return is_weight(operand.args[0])
        return operand.op == "get_attr" and getattr(operand.meta.get("val"), "ndim", 0) > 1

    return _operator(node).startswith(_WEIGHTED) and any(map(is_weight, node.all_input_nodes))


def _listed(operators: Counter[str]) -> str:
    named = [f"{count} {name.partition('::')[2]}" for name, count in operators.most_common(5)]
    return ", ".join(named) + " and others" * (len(operators) > len(named))
