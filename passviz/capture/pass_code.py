"""Finds the code that a pass's author wrote, as opposed to the base classes that run it."""

from __future__ import annotations

import inspect
from collections.abc import Container, Iterator
from itertools import chain
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from passviz.capture.frameworks import BASE_PASS_NAMES, NODE_HANDLERS
from passviz.capture.locations import SourceLine, definition, is_framework

_FX_HANDLERS = ("call_function", "call_module", "placeholder", "call_method", "get_attr", "output")
_NODE_HANDLERS = (*NODE_HANDLERS, *_FX_HANDLERS)
_IN_PLACE = ("copy_", "add_", "sub_", "mul_", "div_", "clamp_", "fill_", "zero_", "numpy")
_BOUND = (staticmethod, classmethod)
_ENTRIES = ("run", "call", *_NODE_HANDLERS, "__call__", "__init__")


class PassCode(NamedTuple):
    """The functions and files that make up one pass."""

    functions: tuple[FunctionType, ...]
    ranks: dict[str, int]  # its files, the most derived first
    at: SourceLine | None
    handler: SourceLine | None  # its method that handles nodes in a retrace, if it has one
    methods: frozenset[str] = frozenset()  # the names of its methods

    @property
    def bypasses_versions(self) -> bool:
        """Whether the pass may write to a weight without increasing the tensor's version
        counter."""
        names = {*chain.from_iterable(function.__code__.co_names for function in self.functions)}
        return "data" in names and not names.isdisjoint(_IN_PLACE)


def code_of(subject: Any) -> PassCode:
    if isinstance(subject, MethodType):
        return _class_code(type(subject.__self__))._replace(at=definition(subject))
    if isinstance(subject, FunctionType):
        path = subject.__code__.co_filename
        return PassCode(
            (subject,), {} if is_framework(path) else {path: 0}, definition(subject), None
        )
    return _class_code(type(subject))


def _class_code(kind: type) -> PassCode:
    methods = [
        (name, function)
        for base in kind.__mro__
        for name, function in methods_of(base)
        # torch's own passes count as an author's code, but its base classes do not.
        if not is_framework(function.__code__.co_filename)
        or (base is kind and not inspect.isabstract(base) and base.__name__ not in BASE_PASS_NAMES)
    ]
    files = dict.fromkeys(function.__code__.co_filename for _, function in methods)
    ranks = {path: rank for rank, path in enumerate(files)}

    def first(names: tuple[str, ...]) -> SourceLine | None:
        found = [
            (ranks[f.__code__.co_filename], names.index(n), f) for n, f in methods if n in names
        ]
        return definition(min(found, key=lambda each: each[:2])[2]) if found else None

    functions, names = tuple(f for _, f in methods), frozenset(name for name, _ in methods)
    return PassCode(functions, ranks, first(_ENTRIES), first(_NODE_HANDLERS), names)


def methods_of(
    kind: type, among: Container[str] | None = None
) -> Iterator[tuple[str, FunctionType]]:
    for name, member in vars(kind).items():
        if among is None or name in among:
            function = member.__func__ if isinstance(member, _BOUND) else member
            if isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
                function = inspect.unwrap(function)
            if isinstance(function, FunctionType):
                yield name, function
