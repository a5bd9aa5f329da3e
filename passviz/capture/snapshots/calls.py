"""Describes what a node calls and with which arguments, and where in the model it comes from."""

from __future__ import annotations

import json
import marshal
import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import fx

from passviz.capture.frameworks import SOURCE_FOLDERS, dialect_op
from passviz.trace import Call, Origin
from passviz.trace.writer import encodable

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_PLAIN = frozenset({int, bool, str, type(None)})
_FEW = 8
_MAX_KNOWN = 1 << 14
_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+), in .*\n?(?P<code>(?! *File ").*)')
_LIBRARY_FRAME = re.compile(f"/({'|'.join(('torch', *SOURCE_FOLDERS))})/|^<".replace("/", r"[/\\]"))


class CallDescriber:
    """Describes calls. Every retrace repeats most of them, so the descriptions are cached."""

    def __init__(self, text: Callable[[Any], str]) -> None:
        self._text = text
        self._known: dict[tuple[str, object, bytes], tuple[Call, object]] = {}

    def forget(self) -> None:
        self._known.clear()

    def of(self, node: fx.Node, inputs: list[fx.Node]) -> Call:
        """Describe a node's call, and append its input nodes to `inputs` in operand order."""
        op, target, positional, named = node.op, node.target, node._args, node._kwargs
        if op == "placeholder" and not positional:
            return _input_call(target)
        args = _stored_items(positional, inputs, self._text)
        kwargs = _stored(named, inputs, self._text)["dict"] if named else []
        # Unlike ==, marshal distinguishes 1, 1.0 and True. Version 2 ignores object identity.
        key = op, target if type(target) is str else id(target), marshal.dumps((args, kwargs), 2)
        known = self._known.get(key)
        if known is None:
            if len(self._known) > _MAX_KNOWN:
                self.forget()
            name, dialect = target_name(target) if op != "output" else ("", "")
            call = Call(op, name, dialect, _encode(args), _encode(kwargs))
            # The target is kept alive, so that its id is not reused.
            known = self._known[key] = call, target
        return known[0]


def _stored_items(items: Any, inputs: list[fx.Node], text: Callable[[Any], str]) -> list[Any]:
    stored = [*items]
    if len(stored) > _FEW and _are_finite_numbers(stored):
        return stored  # a fast path for per-channel scales
    for index, item in enumerate(stored):
        kind = type(item)
        if kind is fx.Node:
            inputs.append(item)
            stored[index] = {}
        elif kind not in _PLAIN:
            stored[index] = _stored(item, inputs, text)
    return stored


def _are_finite_numbers(items: list[Any]) -> bool:
    kinds = {*map(type, items)}
    return kinds == {int} or (kinds == {float} and math.isfinite(sum(items)))


def _stored(argument: Any, inputs: list[fx.Node], text: Callable[[Any], str]) -> Any:
    """Convert an argument to the JSON form of `Call`, and append its nodes to `inputs`."""
    kind = type(argument)
    if kind in _PLAIN or (kind is float and math.isfinite(argument)):
        return argument
    if isinstance(argument, fx.Node):
        inputs.append(argument)
        return {}
    if isinstance(argument, (list, tuple)):
        return _stored_items(argument, inputs, text)
    if isinstance(argument, slice):
        argument = {name: getattr(argument, name) for name in ("start", "stop", "step")}
    if isinstance(argument, dict):
        return {"dict": [[_exact(k), _stored(item, inputs, text)] for k, item in argument.items()]}
    return {"repr": _exact(text(argument))}


def _exact(thing: object) -> str:
    """Return the text as an exact `str`, because marshal rejects subclasses."""
    return str.__str__(str(thing))


@lru_cache(maxsize=1 << 14)
def _input_call(name: str) -> Call:
    return Call("placeholder", name)


def target_name(target: Any) -> tuple[str, str]:
    """Return a target's name, such as `aten.add.Tensor`, and its dialect."""
    if isinstance(target, str):
        return target, ""
    op, dialect = dialect_op(target)
    if dialect or isinstance(op, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(op), dialect
    return str(getattr(op, "__name__", type(op).__name__)), ""


def describe_origin(meta: Mapping[str, Any], inherited: Origin, made_at: str | None) -> Origin:
    """Describe where in the model a node comes from. Its ancestors' source line is preferred to its
    own stack trace, because passes add their own frames to that."""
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
    return encodable(f"{name}:{frame['line']}: {frame['code'].strip()}".removesuffix(": "))
