"""Writes live objects as Python source: passes, partitioners, configs, and what those refer to."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

from passviz.tools.reduce.live.extraction.user_calls import Construction, UserCall
from passviz.tools.reduce.live.source.literals import Unspellable, exact_tensor, literal
from passviz.tools.reduce.live.source.names import Names

_DEPTH = 30
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}"}


class Speller:
    """Gives an expression for a value. `statements` must run before it, and `names` before those.

    An object is built as the user's code built it where that is known, else from its fields.
    """

    def __init__(
        self,
        construction_of: Callable[[Any], Construction | None] = lambda thing: None,
        special: Callable[[Any], str | None] = lambda value: None,
    ) -> None:
        self.names = Names(self._alone)
        self.statements: list[str] = []
        self._construction_of, self._special = construction_of, special
        self._depth = 0

    def take_statements(self) -> tuple[str, ...]:
        taken, self.statements = tuple(self.statements), []
        return taken

    def spell(self, value: Any) -> str:
        """Raises Unspellable."""
        if self._depth > _DEPTH:
            raise Unspellable(f"a {type(value).__name__} that refers to itself")
        self._depth += 1
        try:
            return self._special(value) or literal(value) or self._compound(value)
        finally:
            self._depth -= 1

    def arguments(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> str:
        named = (f"{key}={self.spell(value)}" for key, value in kwargs.items())
        return ", ".join([*map(self.spell, args), *named])

    def callee(self, call: UserCall) -> str:
        if call.receiver is None:
            return self.spell(call.function)
        if call.name == "__init__":
            return self.spell(type(call.receiver))
        return self.spell(call.receiver) + ("" if call.name == "__call__" else f".{call.name}")

    def _alone(self, value: Any) -> tuple[tuple[str, ...], str]:
        """For a global of the user's, whose statements are no part of the call being written."""
        outer, self.statements = self.statements, []
        try:
            text = self.spell(value)
            return tuple(self.statements), text
        finally:
            self.statements = outer

    def _compound(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, list | tuple | dict) and kind.__module__.startswith("torch.fx"):
            kind = list if isinstance(value, list) else dict  # a node's immutable arguments
        if kind in _BRACKETS and (value or kind is not set):
            comma = "," * (kind is tuple and len(value) == 1)
            return (", ".join(map(self.spell, value)) + comma).join(_BRACKETS[kind])
        if kind is dict:
            return ", ".join(f"{self.spell(k)}: {self.spell(v)}" for k, v in value.items()).join(
                "{}"
            )
        if kind is slice:
            return f"slice({self.arguments((value.start, value.stop, value.step), {})})"
        if isinstance(value, torch.Tensor):
            self.names.modules("base64", "zlib")
            text = exact_tensor(value)
            return f"torch.nn.Parameter({text})" if isinstance(value, torch.nn.Parameter) else text
        if isinstance(value, enum.Enum) and str(value.name).isidentifier():
            return f"{self.spell(kind)}.{value.name}"
        if isinstance(value, MethodType):
            return f"{self.spell(value.__self__)}.{value.__name__}"
        if made := self._construction_of(value):
            if self.names.is_imported(value):
                return self.names.reference(value)
            return self._rebuilt(made)
        if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            return self.names.reference(value)
        if isinstance(value, partial):
            given = self.arguments((value.func, *value.args), value.keywords)
            return f"{self.spell(partial)}({given})"
        if isinstance(value, PurePath):
            return f"{self.spell(kind)}({self.spell(str(value))})"
        if isinstance(value, SimpleNamespace):
            return f"{self.spell(kind)}({self.arguments((), vars(value))})"
        if self.names.is_imported(value):
            return self.names.reference(value)
        if dataclasses.is_dataclass(value):
            return f"{self.spell(kind)}({self.arguments((), _own_fields(value))})"
        return self._from_state(value)

    def _rebuilt(self, made: Construction) -> str:
        thing, call = made.thing, made.call
        if dataclasses.is_dataclass(thing) and call.name == "__init__" and not made.later:
            # Its fields may have been set since, and those are also its arguments.
            return f"{self.spell(type(thing))}({self.arguments((), _own_fields(thing))})"
        text = f"{self.callee(call)}({self.arguments(call.args, call.kwargs)})"
        calls = [f".{each.name}({self.arguments(each.args, each.kwargs)})" for each in made.later]
        settings = [
            f".{key} = {spelt}"
            for key, value in getattr(thing, "__dict__", {}).items()
            if value is not made.attributes.get(key) and not key.startswith("_")
            if (spelt := literal(value))
        ]
        if not settings and all(each.result is thing for each in made.later):
            return text + "".join(calls)
        return self._in_a_variable(thing, text, [f"{{}}{each}" for each in (*calls, *settings)])

    def _from_state(self, value: Any) -> str:
        """As pickle would rebuild it."""
        try:
            recipe: list[Any] = [*value.__reduce_ex__(2), None, None, None]
        except Exception as error:
            raise Unspellable(f"a {type(value).__name__} ({error})") from error
        function, args, state, items, pairs = recipe[:5]
        if getattr(function, "__name__", "") == "__newobj__":
            text = f"{self.spell(args[0])}.__new__({self.arguments(args, {})})"
        else:
            text = f"{self.spell(function)}({self.arguments(args, {})})"
        steps = [f"{{}}.extend({self.spell(list(items))})"] if items else []
        steps += [f"{{}}.update({self.spell(dict(pairs))})"] if pairs else []
        if state:
            setter = "{}.__setstate__" if hasattr(value, "__setstate__") else "vars({}).update"
            steps.append(f"{setter}({self.spell(state)})")
        return self._in_a_variable(value, text, steps) if steps else text

    def _in_a_variable(self, thing: Any, text: str, steps: list[str]) -> str:
        """In each step, the first `{}` stands for the variable."""
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(thing).__name__).lower().strip("_")
        variable = self.names.variable(words)
        self.statements += [f"{variable} = {text}", *(s.replace("{}", variable, 1) for s in steps)]
        return variable


def _own_fields(value: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not as it would set them."""
    fields = {f: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return {field.name: held for field, held in fields.items() if not _is_default(field, held)}


def _is_default(field: dataclasses.Field[Any], held: Any) -> bool:
    if field.default_factory is dataclasses.MISSING:
        return held is field.default or _alike(held, field.default)
    return _alike(held, field.default_factory())


def _alike(a: Any, b: Any, depth: int = 4) -> bool:
    if type(a) is not type(b) or isinstance(a, torch.Tensor):
        return False
    if a is b or a == b:
        return True
    if not depth or not hasattr(a, "__dict__") or isinstance(a, type | FunctionType | ModuleType):
        return False
    own, other = vars(a), vars(b)
    return own.keys() == other.keys() and all(_alike(own[k], other[k], depth - 1) for k in own)
