"""Describes what a node calls and with which arguments, and where in the model it comes from."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import fx

from passviz.capture.frameworks import SOURCE_FOLDERS, dialect_op
from passviz.trace import Call, Origin

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+), in .*\n?(?P<code>(?! *File ").*)')
_LIBRARY_FRAME = re.compile(f"/({'|'.join(('torch', *SOURCE_FOLDERS))})/|^<".replace("/", r"[/\\]"))


def describe_call(node: fx.Node, text: Callable[[Any], str]) -> tuple[Call, list[fx.Node]]:
    """The call, and its inputs in operand order."""
    inputs: list[fx.Node] = []

    def stored(argument: Any) -> Any:
        kind = type(argument)
        if kind in (int, bool, str) or argument is None:
            return argument
        if isinstance(argument, fx.Node):
            inputs.append(argument)
            return {}
        if kind is float and math.isfinite(argument):
            return argument
        if isinstance(argument, (list, tuple)):
            return [stored(item) for item in argument]
        if isinstance(argument, dict):
            return {"dict": [[str(key), stored(item)] for key, item in argument.items()]}
        if isinstance(argument, slice):
            return {"dict": [[n, stored(getattr(argument, n))] for n in ("start", "stop", "step")]}
        return {"repr": text(argument)}

    args = _encode([stored(argument) for argument in node.args]) if node.args else "[]"
    named = node.kwargs
    kwargs = _encode([[key, stored(item)] for key, item in named.items()]) if named else "[]"
    target, dialect = target_name(node.target) if node.op != "output" else ("", "")
    return Call(node.op, target, dialect, args, kwargs), inputs


def target_name(target: Any) -> tuple[str, str]:
    """A name such as `aten.add.Tensor`, and the dialect."""
    if isinstance(target, str):
        return target, ""
    op, dialect = dialect_op(target)
    if dialect or isinstance(op, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(op), dialect
    return str(getattr(op, "__name__", type(op).__name__)), ""


def describe_origin(meta: Mapping[str, Any], inherited: Origin, made_at: str | None) -> Origin:
    """What a node's ancestors say outranks its stack trace, to which passes add their own."""
    stack = meta.get("nn_module_stack")
    innermost = next(reversed(stack.values())) if isinstance(stack, dict) and stack else None
    module = str(innermost[0]) if isinstance(innermost, (tuple, list)) and innermost else ""
    trace = meta.get("stack_trace")
    source = inherited.source or (_model_line(trace) if isinstance(trace, str) else "")
    return Origin(module or inherited.module, source, made_at)


@lru_cache(maxsize=1 << 12)
def _model_line(stack_trace: str) -> str:
    frames = list(_FRAME.finditer(stack_trace))
    own = [frame for frame in frames if not _LIBRARY_FRAME.search(frame["path"])]
    layers = [frame for frame in frames if "modules" in frame["path"]]
    if not (own or layers):
        return ""
    frame = (own or layers)[-1]
    name = re.split(r"[/\\]", frame["path"])[-1]
    return f"{name}:{frame['line']}: {frame['code'].strip()}".removesuffix(": ")
