"""Calls one op in eager mode, in a way that is safe and repeatable."""

from __future__ import annotations

import sys
from copy import deepcopy
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.interpret.control_flow import CONTROL_FLOW
from passviz.interpret.frozen import Op
from passviz.interpret.semantics.base import NotComparable, is_tosa


def call_op(op: Op, args: Any, kwargs: Any) -> Any:
    if op.kind == "call_module":
        return _call_module(op, args, kwargs)
    if op.kind == "call_method":
        return getattr(args[0], op.target)(*args[1:], **kwargs)
    if is_tosa(op):
        raise NotComparable(f"{op.label} is a TOSA operator, which eager does not run")
    if isinstance(op.target, torch._ops.HigherOrderOperator):
        return CONTROL_FLOW.get(op.target.name(), op.target)(*args, **kwargs)
    memory = sys.modules.get("executorch.exir.memory")  # no graph holds its ops unless it is loaded
    if memory and op.target is memory.alloc:
        return _empty(args[0])
    if memory and op.target is memory.view:
        return args[0].reshape(args[1])
    if op.outs:
        return _call_out_variant(op, args, kwargs)
    value = op.target(*args, **kwargs)
    return value.zero_() if "empty" in op.operator and isinstance(value, torch.Tensor) else value


def _call_module(op: Op, args: Any, kwargs: Any) -> Any:
    if op.name.startswith("_guards_fn"):
        return None
    # Running an observer would calibrate it. It stands for its operand until it is converted.
    if hasattr(op.held, "calculate_qparams"):
        return args[0]
    return deepcopy(op.held)(*args, **kwargs)


def _empty(spec: Any) -> Any:
    """Only the dtype matters: planned sizes are upper bounds."""
    return list(map(_empty, spec)) if isinstance(spec, list) else torch.empty(0, dtype=spec[1])


def _call_out_variant(op: Op, args: Any, kwargs: Any) -> Any:
    """By its functional twin: some out kernels are ExecuTorch's own, which abort on an error."""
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
                    out.set_(result.zero_() if "empty" in op.operator else result.to(out.dtype))
            return value
    raise NotComparable(f"{op.label} has no functional twin to run")
