"""Writes objects as Python expressions: passes, partitioners, configs, and what they refer to."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, get_args

import torch

from passviz.tools.reduce.flow import Form
from passviz.tools.reduce.flow_source import names_in
from passviz.tools.reduce.live.extraction.user_calls import Construction, UserCall
from passviz.tools.reduce.live.source.literals import NotExpressible, exact_tensor, literal
from passviz.tools.reduce.live.source.names import Names
from passviz.tools.reduce.live.source.private_values import PrivateValues

_MAX_DEPTH = 30
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}"}


class ModelIsGlobal(Exception):
    """Raised for a pass that reads the model from a global or an enclosing variable."""


@dataclasses.dataclass(frozen=True)
class Verbatim:
    """Stands for a value whose expression is already known."""

    text: str


class Expressions:
    """Writes an expression for a value. `statements` must run before it, and `names` before those.

    An object is built the way the user's code built it if that is known, or else from its fields.
    `special` may supply the expression for any value.
    """

    def __init__(
        self,
        construction_of: Callable[[Any], Construction | None] = lambda thing: None,
        special: Callable[[Any], str | None] = lambda value: None,
        private: PrivateValues | None = None,
    ) -> None:
        self.names = Names(self._for_global)
        self.statements: list[str] = []
        self._construction_of, self._special = construction_of, special
        self._private = private
        self._depth = 0

    def take_statements(self) -> tuple[str, ...]:
        taken, self.statements = tuple(self.statements), []
        return taken

    def of(self, value: Any) -> str:
        """Return the expression for a value. Raises NotExpressible if there is none."""
        if self._depth > _MAX_DEPTH:
            raise NotExpressible(f"a {type(value).__name__} that refers to itself")
        self._depth += 1
        try:
            text = self._special(value) or self._marker(value) or literal(value)
            return text or self._compound(value)
        finally:
            self._depth -= 1

    def arguments(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> str:
        named = (f"{key}={self.of(value)}" for key, value in kwargs.items())
        return ", ".join([*map(self.of, args), *named])

    def callee(self, call: UserCall) -> str:
        if call.receiver is None:
            return self.of(call.function)
        if call.name == "__init__":
            return self.of(type(call.receiver))
        return self.of(call.receiver) + ("" if call.name == "__call__" else f".{call.name}")

    def _for_global(self, value: Any) -> tuple[tuple[str, ...], str]:
        """Write one of the user's globals, keeping its statements apart from the call's."""
        outer, self.statements = self.statements, []
        try:
            text = self.of(value)
            if names_in("\n".join([*self.statements, text])) & {*get_args(Form)}:
                raise ModelIsGlobal
            return tuple(self.statements), text
        finally:
            self.statements = outer

    def _marker(self, value: Any) -> str | None:
        if isinstance(value, torch.Tensor):
            self.names.modules("base64", "zlib")
        marker = self._private.marker(value) if self._private else None
        is_parameter = marker and isinstance(value, torch.nn.Parameter)
        return f"torch.nn.Parameter({marker})" if is_parameter else marker

    def _options(self, options: argparse.Namespace) -> str:
        """Write parsed arguments. A pass reads few of them, so each one is private."""
        fields = []
        for name, value in vars(options).items():
            text = self.of(value)
            if self._private and isinstance(value, int | float | list | tuple):
                text = self._private.add(text, "None", f"the script's option {name}")
            fields.append(f"{name}={text}")
        return f"{self.of(argparse.Namespace)}({', '.join(fields)})"

    def _compound(self, value: Any) -> str:
        kind = type(value)
        if kind is Verbatim:
            return value.text
        if kind is argparse.Namespace:
            return self._options(value)
        if isinstance(value, list | tuple | dict) and kind.__module__.startswith("torch.fx"):
            kind = list if isinstance(value, list) else dict  # a node's immutable arguments
        if kind in _BRACKETS and (value or kind is not set):
            comma = "," * (kind is tuple and len(value) == 1)
            return (", ".join(map(self.of, value)) + comma).join(_BRACKETS[kind])
        if kind is dict:
            return ", ".join(f"{self.of(k)}: {self.of(v)}" for k, v in value.items()).join("{}")
        if kind is slice:
            return f"slice({self.arguments((value.start, value.stop, value.step), {})})"
        if isinstance(value, torch.Tensor):
            text = exact_tensor(value)
            return f"torch.nn.Parameter({text})" if isinstance(value, torch.nn.Parameter) else text
        if isinstance(value, enum.Enum) and str(value.name).isidentifier():
            return f"{self.of(kind)}.{value.name}"
        if isinstance(value, MethodType):
            return f"{self.of(value.__self__)}.{value.__name__}"
        if made := self._construction_of(value):
            if self.names.is_imported(value):
                return self.names.reference(value)
            return self._rebuilt(made)
        if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            return self.names.reference(value)
        if isinstance(value, partial):
            given = self.arguments((value.func, *value.args), value.keywords)
            return f"{self.of(partial)}({given})"
        if isinstance(value, PurePath):
            return f"{self.of(Path)}({self.of(str(value))})"
        if isinstance(value, SimpleNamespace):
            return f"{self.of(kind)}({self.arguments((), vars(value))})"
        if self.names.is_imported(value):
            return self.names.reference(value)
        if dataclasses.is_dataclass(value):
            return f"{self.of(kind)}({self.arguments((), changed_fields(value))})"
        return self._from_state(value)

    def _rebuilt(self, made: Construction) -> str:
        thing, call = made.thing, made.call
        is_generated_init = call.function.__code__.co_filename == "<string>"
        if dataclasses.is_dataclass(thing) and is_generated_init and not made.later:
            # Its fields are also its arguments, and may have been changed since it was built.
            return f"{self.of(type(thing))}({self.arguments((), changed_fields(thing))})"
        text = f"{self.callee(call)}({self.arguments(call.args, call.kwargs)})"
        calls = [f".{each.name}({self.arguments(each.args, each.kwargs)})" for each in made.later]
        settings = [
            f".{key} = {written}"
            for key, value in getattr(thing, "__dict__", {}).items()
            if value is not made.attributes.get(key) and not key.startswith("_")
            if (written := literal(value))
        ]
        if not settings and all(each.result is thing for each in made.later):
            return text + "".join(calls)
        return self._in_a_variable(thing, text, [f"{{}}{each}" for each in (*calls, *settings)])

    def _from_state(self, value: Any) -> str:
        """Rebuild an object the way pickle would."""
        try:
            recipe: list[Any] = [*value.__reduce_ex__(2), None, None, None]
        except Exception as error:
            raise NotExpressible(f"a {type(value).__name__} ({error})") from error
        function, args, state, items, pairs = recipe[:5]
        if getattr(function, "__name__", "") == "__newobj__":
            text = f"{self.of(args[0])}.__new__({self.arguments(args, {})})"
        else:
            text = f"{self.of(function)}({self.arguments(args, {})})"
        steps = [f"{{}}.extend({self.of(list(items))})"] if items else []
        steps += [f"{{}}.update({self.of(dict(pairs))})"] if pairs else []
        if state:
            setter = "{}.__setstate__" if hasattr(value, "__setstate__") else "vars({}).update"
            steps.append(f"{setter}({self.of(state)})")
        return self._in_a_variable(value, text, steps) if steps else text

    def _in_a_variable(self, thing: Any, text: str, steps: list[str]) -> str:
        """Assign `text` to a new variable and run `steps`, in which `{}` stands for it."""
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(thing).__name__).lower().strip("_")
        variable = self.names.variable(words)
        self.statements += [f"{variable} = {text}", *(s.replace("{}", variable, 1) for s in steps)]
        return variable


def changed_fields(value: Any) -> dict[str, Any]:
    """Return the fields of a dataclass that differ from their defaults."""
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
