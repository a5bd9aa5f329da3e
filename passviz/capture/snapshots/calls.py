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
_PLAIN = frozenset({int, bool, str, type(None)})
_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+), in .*\n?(?P<code>(?! *File ").*)')
_LIBRARY_FRAME = re.compile(f"/({'|'.join(('torch', *SOURCE_FOLDERS))})/|^<".replace("/", r"[/\\]"))


def describe_call(node: fx.Node, text: Callable[[Any], str]) -> tuple[Call, list[fx.Node]]:
    """The call, and its inputs in operand order."""
    inputs: list[fx.Node] = []
    op, positional, named = node.op, node._args, node._kwargs
    if op == "placeholder" and not positional:
        return _input_call(node.target), inputs
    args = _encode(_stored(positional, inputs, text)) if positional else "[]"
    kwargs = _encode(_stored(named, inputs, text)["dict"]) if named else "[]"
    target, dialect = target_name(node.target) if op != "output" else ("", "")
    return Call(op, target, dialect, args, kwargs), inputs


def _stored(argument: Any, inputs: list[fx.Node], text: Callable[[Any], str]) -> Any:
    """An argument in the JSON form of `Call`. Its nodes are added to `inputs`."""
    kind = type(argument)
    if kind in _PLAIN or (kind is float and math.isfinite(argument)):
        return argument
    if isinstance(argument, fx.Node):
        inputs.append(argument)
        return {}
    if isinstance(argument, (list, tuple)):
        return [item if type(item) in _PLAIN else _stored(item, inputs, text) for item in argument]
    if isinstance(argument, slice):
        argument = {name: getattr(argument, name) for name in ("start", "stop", "step")}
    if isinstance(argument, dict):
        return {"dict": [[str(key), _stored(item, inputs, text)] for key, item in argument.items()]}
    return {"repr": text(argument)}


@lru_cache(maxsize=1 << 14)
def _input_call(name: str) -> Call:
    return Call("placeholder", name)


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
