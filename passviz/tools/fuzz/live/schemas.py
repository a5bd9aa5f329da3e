"""Says which arguments a call takes, which other values they allow, and which ops a pass names."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from passviz.tools.fuzz.live.sketch import Call, Ref

REQUIRED = inspect.Parameter.empty
DTYPES = (torch.float32, torch.float64, torch.float16, torch.int64, torch.int32, torch.bool)

# A schema does not list the strings that an argument allows. These are the modes of ATen's ops.
_MODES = "none tanh floor trunc same valid constant zeros reflect replicate circular nearest sum"
_NAMED_OP = re.compile(r"\b(?:aten|torch|F|functional|operator|nn)\.(\w+)|[\"'](\w+)[\"']")
_NUMBER = re.compile(r"(?<![\w.\[])-?\d+(?:\.\d+)?(?:e-?\d+)?(?![\w.\]])")
_PYTHON_NAMES = {"div": "truediv"}


class Parameter(NamedTuple):
    """One parameter of an op, a function or a layer's constructor."""

    name: str
    kind: str  # its type, such as "Optional[List[int]]"; empty if unknown
    default: Any = REQUIRED
    is_keyword: bool = False


class Vocabulary(NamedTuple):
    """The names and the numbers in a pass's source, which it is likely to treat specially."""

    names: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    knows_in_place: bool = False  # it mentions in-place ops

    @classmethod
    def of(cls, source: str) -> Vocabulary:
        source = re.sub(r'(?s)""".*?"""|#[^\n]*', "", source)
        names = dict.fromkeys(a or b for a, b in _NAMED_OP.findall(source))
        numbers = (int(n) if n.lstrip("-").isdigit() else float(n) for n in _NUMBER.findall(source))
        small = dict.fromkeys(number for number in numbers if abs(number) <= 256)
        knows_in_place = "inplace" in source or any(n.endswith("_") and overloads(n) for n in names)
        return cls(tuple(names), tuple(small), knows_in_place)


def parameters(call: Call) -> list[Parameter]:
    """Return a call's parameters. For a torch function, they are those of its ATen op."""
    if isinstance(call.target, torch._ops.OpOverload):
        return list(schema_parameters(call.target))
    if inspect.isfunction(call.target):
        return signature_parameters(call.target)
    for overload in overloads(call.function.replace("truediv", "div")):
        found = schema_parameters(overload)
        given = [*zip(found, call.args, strict=False)]
        given += [(each, call.kwargs[each.name]) for each in found if each.name in call.kwargs]
        is_complete = {each for each, _ in given} >= {p for p in found if p.default is REQUIRED}
        fits = all("Tensor" in each.kind for each, value in given if isinstance(value, Ref))
        if fits and is_complete and len(given) == len(call.args) + len(call.kwargs):
            return list(found)
    positional = (Parameter(f"argument {at}", "") for at in range(len(call.args)))
    return [*positional, *(Parameter(name, "", is_keyword=True) for name in call.kwargs)]


@cache
def schema_parameters(overload: torch._ops.OpOverload) -> tuple[Parameter, ...]:
    def default(argument: Any) -> Any:
        value = argument.default_value if argument.has_default_value() else REQUIRED
        return tuple(value) if isinstance(value, list) else value

    arguments = overload._schema.arguments
    return tuple(Parameter(a.name, str(a.real_type), default(a), a.kwarg_only) for a in arguments)


def signature_parameters(function: Any) -> list[Parameter]:
    return [
        Parameter(each.name, str(each.annotation), each.default, each.kind is each.KEYWORD_ONLY)
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


@cache
def overloads(name: str) -> tuple[torch._ops.OpOverload, ...]:
    """Return the overloads of an ATen op that take a tensor first, and have no `out`."""
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return ()
    every = (getattr(packet, each) for each in packet.overloads())
    return tuple(
        each
        for each in every
        if (arguments := each._schema.arguments) and "Tensor" in str(arguments[0].type)
        if not any(argument.is_out or "Dimname" in str(argument) for argument in arguments)
        if torch.Tag.nondeterministic_seeded not in each.tags
    )


def spellings(name: str) -> list[Any]:
    """Return the functions and the method by which a model's source can call an op."""
    name = name.replace("truediv", "div")
    if not overloads(name):
        return []
    found = [getattr(torch, name, None), getattr(functional, name, None)]
    found += [getattr(operator, _PYTHON_NAMES.get(name, name), None)]
    return [*dict.fromkeys(filter(callable, found)), *[name] * hasattr(torch.Tensor, name)]


def layer_class(name: str) -> type[nn.Module] | None:
    kind = getattr(nn, name, None)
    return kind if inspect.isclass(kind) and issubclass(kind, nn.Module) else None


def other_values(
    parameter: Parameter, value: Any, rank: int, numbers: Sequence[float] = ()
) -> list[Any]:
    """Return values to try for an argument that is no tensor. `rank` is that of the op's input."""
    kind = parameter.kind
    options: list[Any] = []
    if parameter.name in ("device", "layout", "pin_memory", "generator", "non_blocking", "out"):
        return []
    if isinstance(value, bool):
        options = [not value]
    elif isinstance(value, torch.dtype) or (value is None and "ScalarType" in kind):
        options = list(DTYPES)
    elif isinstance(value, str) or (value is None and "str" in kind):
        options = _MODES.split()
    elif isinstance(value, list | tuple):
        if all(type(each) is int for each in value):
            options = [type(value)(each) for each in _other_lists(list(value), rank)]
    elif isinstance(value, int | float):
        options = [0, 1, 2, 3, -1, -2, value + 1, value - 1, -value, *numbers]
        if isinstance(value, int):
            options += [value - rank, value + rank]
        if isinstance(value, float) or "int" not in kind.lower():
            options += [0.5, -0.5, 2.5, float(value), value * 8]
    elif value is None and "List" in kind:
        options = [[0], [1], [-1], [2, 2]]
    elif value is None and "Tensor" not in kind:
        options = [True] if "bool" in kind else [0, 1, 2, -1, 0.5]
    if "Optional" in kind:
        options.append(None)
    if parameter.default is not REQUIRED:
        options.append(parameter.default)
    return [each for text, each in {repr(o): o for o in options}.items() if text != repr(value)]


def plausible_value(parameter: Parameter, shape: Sequence[int], turn: int) -> Any:
    """Return one of several values for a required argument of an op whose input has this shape."""
    kind, dims = parameter.kind, list(range(len(shape)))
    options: Sequence[Any] = (2, 0.5, -1, 1)
    if "List" in kind:
        options = ([-1], dims[1:] + dims[:1], [1, *shape], list(shape), [1, 1], [2, 2])
    elif "bool" in kind:
        options = (False, True)
    elif "Optional" in kind:
        options = (None,)
    elif "int" in kind.lower():
        options = (-1, 0, 1, 2)
    return options[turn % len(options)]


def _other_lists(values: list[int], rank: int) -> Iterator[list[int]]:
    yield from (values[::-1], values[1:] + values[:1], values[-1:] + values[:-1], sorted(values))
    yield from (values[:1], values[1:], values[:-1], [1, *values], [*values, 1], [0, *values])
    yield from ([each + 1 for each in values], [each - 1 for each in values], [-1], [0], [1])
    yield [each - rank if each >= 0 else each + rank for each in values]
    for at, value in enumerate(values):
        for new in (value + 1, value - 1, -1, value - rank):
            yield [*values[:at], new, *values[at + 1 :]]
        with suppress(IndexError):
            yield [*values[:at], values[at + 1], value, *values[at + 2 :]]
