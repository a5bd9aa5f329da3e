"""Calls one op in eager mode, in a way that is safe and repeatable."""

from __future__ import annotations

import re
import sys
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from passviz.interpret.control_flow import CONTROL_FLOW
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.semantics.base import NotComparable, is_tosa
from passviz.interpret.tensors import is_plain

_EMPTY = re.compile(r"_?(new_)?empty(_like|_strided|_permuted|_dim_order)?")
_ROUNDS = re.compile(
    r"(add|sub|rsub|mul|div|truediv|pow|mean|sum|cumsum|prod|var|std|exp|log|sqrt|rsqrt|erf|sin|cos"
    r"|tan|reciprocal|linear|matmul|einsum|conv|gelu|silu|sigmoid|fma)|.*(mm|norm|softmax|attention)"
)
_MODULES_WITH_MODES = (torch.nn.modules.batchnorm._NormBase, torch.nn.modules.dropout._DropoutNd)


def call_op(op: Op, args: Any, kwargs: Any) -> Any:
    """Call an op on real values. Memory that it leaves uninitialized is filled with zeros."""
    if op.kind == "call_module":
        return _call_module(op, args, kwargs)
    if is_tosa(op):
        raise NotComparable(f"{op.label} is a TOSA operator, which eager does not run")
    if "c10d" in (op.operator or str(getattr(op.target, "__module__", ""))):
        raise NotComparable(f"{op.label} would wait for other processes")
    if isinstance(op.target, torch._ops.HigherOrderOperator):
        if in_python := CONTROL_FLOW.get(op.target.name()):
            return in_python(*args, **kwargs)
        return op.target(*map(_as_module, op.args, args), **kwargs)
    memory = sys.modules.get("executorch.exir.memory")  # no graph holds its ops unless it is loaded
    if memory and op.target is memory.alloc:
        return _empty(args[0])
    if memory and op.target is memory.view:
        return args[0].reshape(args[1])
    if op.outs and op.outs[0] in kwargs:
        value = _call_out_variant(op, args, kwargs)
    elif op.kind == "call_method":
        value = getattr(args[0], op.target)(*args[1:], **kwargs)
    else:
        value = op.target(*args, **kwargs)
    return value.detach().zero_() if allocates(op) and is_plain(value) else value


def allocates(op: Op) -> bool:
    """Return whether an op returns uninitialized memory, as `torch.empty` does."""
    return op.kind in ("call_function", "call_method") and bool(_EMPTY.fullmatch(op.function))


def rounds(op: Op) -> bool:
    """Return whether an op rounds its result, as opposed to only selecting or moving values."""
    return op.kind.startswith("call_") and bool(_ROUNDS.match(op.function.lstrip("_")))


def training_flag(op: Op) -> bool | None:
    """Return whether an op is in training mode, or None if it works the same in both modes."""
    if op.kind == "call_module":
        return op.held.training if isinstance(op.held, _MODULES_WITH_MODES) else None
    place = _flag_place(op)
    flag = op.args[place] if isinstance(place, int) else op.kwargs[place] if place else None
    return flag if isinstance(flag, bool) else None


def in_evaluation_mode(op: Op) -> Op:
    """Return an op that does what this one would do after `model.eval()`."""
    if not training_flag(op):
        return op
    if op.kind == "call_module":
        return replace(op, held=deepcopy(op.held).eval())
    place = _flag_place(op)
    if isinstance(place, int):
        return replace(op, args=(*op.args[:place], False, *op.args[place + 1 :]))
    return replace(op, kwargs={**op.kwargs, str(place): False})


def _flag_place(op: Op) -> int | str | None:
    names = _argument_names(op.overload)
    for flag in ("training", "train"):
        if flag in op.kwargs:
            return flag
        if flag in names[: len(op.args)]:
            return names.index(flag)
    return None


@cache
def _argument_names(overload: Any) -> tuple[str, ...]:
    return tuple(each.name for each in overload._schema.arguments) if overload else ()


def _as_module(source: Any, body: Any) -> Any:
    """Wrap a subgraph's function in a GraphModule, which most higher-order ops require."""
    if not (isinstance(source, Op) and isinstance(source.held, FrozenGraph)):
        return body
    graph = fx.Graph()
    inputs = tuple(graph.placeholder(f"input_{i}") for i in range(len(source.held.inputs)))

    def subgraph(*inputs: Any) -> Any:
        return body(*inputs)

    graph.output(graph.call_function(subgraph, inputs))
    return fx.GraphModule({}, graph)


def _call_module(op: Op, args: Any, kwargs: Any) -> Any:
    if op.name.startswith("_guards_fn"):
        return None
    # Running an observer would calibrate it. It stands for its operand until it is converted.
    if hasattr(op.held, "calculate_qparams"):
        return args[0]
    return deepcopy(op.held)(*args, **kwargs)


def _empty(spec: Any) -> Any:
    """Allocate for an out variant. Only the dtype matters, as planned sizes are upper bounds."""
    return list(map(_empty, spec)) if isinstance(spec, list) else torch.empty(0, dtype=spec[1])


def _call_out_variant(op: Op, args: Any, kwargs: Any) -> Any:
    """Call the functional variant instead, since ExecuTorch's out kernels abort on an error."""
    assert op.overload is not None
    outs = pytree.tree_leaves([kwargs[name] for name in op.outs])
    given = {name: value for name, value in kwargs.items() if name not in op.outs}
    wanted = [(a.name, str(a.type)) for a in op.overload._schema.arguments if not a.is_out]
    packet = op.overload.overloadpacket
    for twin in (getattr(packet, name) for name in packet.overloads()):
        taken = {a.name: a for a in twin._schema.arguments}
        extra = taken.keys() - dict(wanted)
        fits = all(name in taken and str(taken[name].type) == kind for name, kind in wanted)
        if fits and all(taken[n].has_default_value() and not taken[n].is_out for n in extra):
            if "dtype" in extra:
                given["dtype"] = outs[0].dtype
            value = twin(*args, **given)
            # Where the op returns nothing, its users read the allocations.
            for out, result in zip(outs, pytree.tree_leaves(value), strict=True):
                if out is not None:
                    out.set_(result.to(out.dtype))
            return value
    raise NotComparable(f"{op.label} has no functional variant to run")
