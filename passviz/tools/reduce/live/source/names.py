"""The names in generated source, each with the import or the copied definition behind it."""

from __future__ import annotations

import ast
import builtins
import inspect
import keyword
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, get_args

import torch
from msgspec.structs import replace

from passviz.ownership import is_users_file
from passviz.tools.reduce.flow import Definition, Form
from passviz.tools.reduce.flow_source import unused_name
from passviz.tools.reduce.live.source.literals import Unspellable
from passviz.tools.reduce.live.source.user_files import (
    SourceFile,
    bound_by,
    enclosing_values,
    globals_read,
)

_DOTTED = ("torch", "torch.nn", "torch.nn.functional", "operator", "math")
_RESERVED = {*get_args(Form), "args", "kwargs", "script", *dir(builtins), *keyword.kwlist}
_FRAMEWORKS = ("torch", "torchao", "executorch")

SpellAlone = Callable[[Any], tuple[tuple[str, ...], str]]  # statements, and then an expression


class Names:
    """Imports what can be imported, and copies what only the user's script defines."""

    def __init__(self, spell: SpellAlone) -> None:
        self._spell = spell
        self._definitions: dict[str, Definition] = {}  # each after those that it needs
        self._values: dict[str, Any] = {}
        self._files: dict[int, SourceFile] = {}
        self._variables: set[str] = set()
        self.modules("torch")

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return tuple(self._definitions.values())

    def file_of(self, namespace: dict[str, Any]) -> SourceFile:
        if id(namespace) not in self._files:
            self._files[id(namespace)] = SourceFile(namespace)
        return self._files[id(namespace)]

    def modules(self, *names: str) -> None:
        for name in names:
            self._values.setdefault(name, sys.modules.get(name))
            self._definitions.setdefault(name, Definition(name, f"import {name}", "import"))

    def variable(self, words: str) -> str:
        name = unused_name(words, {*_RESERVED, *self._values, *self._variables})
        self._variables.add(name)
        return name

    def imported(self, module: str, name: str, alias: str = "") -> str:
        value, wanted = getattr(sys.modules[module], name), alias or name
        while self._values.setdefault(wanted, value) is not value or wanted in _RESERVED:
            wanted += "_"
        text = f"from {module} import {name}" + (f" as {wanted}" if wanted != name else "")
        self._definitions.setdefault(wanted, _import(wanted, module, text))
        return wanted

    def is_imported(self, thing: Any) -> bool:
        """Whether it is a global of the module that it says it is from, and that is no script."""
        return _home(thing) is not None

    def reference(self, thing: Any) -> str:
        """For a class, a function or a module."""
        name = getattr(thing, "__name__", "")
        if isinstance(thing, ModuleType):
            top = name.partition(".")[0]
            self._values.setdefault(top, sys.modules[top])
            self._definitions.setdefault(top, _import(top, top, f"import {top}"))
            return name
        if getattr(builtins, name, None) is thing:
            return name
        for module in _DOTTED:
            if name and vars(sys.modules[module]).get(name) is thing:
                self.modules(module.partition(".")[0])
                return f"{module}.{name}"
        if home := _home(thing):
            top, dot, rest = home[1].partition(".")
            return self.imported(home[0], top) + dot + rest
        return self._copied(thing)

    def add_effects(self, namespace: dict[str, Any], operators: set[str]) -> None:
        """What a module of the user's does for the lowering's sake without being asked by name."""
        file = self.file_of(namespace)
        for module, text in file.imports_for_effect():
            if module.partition(".")[0] in _FRAMEWORKS and module in sys.modules:
                self._definitions.setdefault(text, Definition(text, text, "import", always=True))
        for text in file.environment():
            self._definitions.setdefault(
                text, Definition(text, f"import os\n{text}", "setup", "", True)
            )
        found = [each for operator in sorted(operators) for each in file.registrations(operator)]
        if found and not file.is_script:
            self.add_import_for_effect(namespace["__name__"])
        elif found:
            for statement in sorted(set(found), key=lambda each: each.lineno):
                self._register(file, statement)

    def add_import_for_effect(self, module: str) -> None:
        text = f"import {module}  # noqa: F401"
        self._definitions[text] = _import(text, module, text, always=True)

    def add_statement(self, text: str) -> None:
        self._definitions[text] = Definition(text, text, always=True)

    def add_value(self, words: str, value: Any, text: str) -> str:
        """Gives the name of a new global."""
        name = self.variable(words)
        self._values[name], self._definitions[name] = value, Definition(name, f"{name} = {text}")
        return name

    def add_global(self, name: str, value: Any, text: str) -> str:
        """One that the script computes as it runs, and its definitions may read."""
        linked = f"script.{name} = {name} = {text}"
        self._values[name] = value
        self._definitions[name] = Definition(name, f"{name} = {text}", linked=linked)
        return name

    def add_decorated(self, handler: Any) -> bool:
        """A function whose own decorators register it as a pattern. False where it has none."""
        node = self.file_of(getattr(handler, "__globals__", {})).definition_of(handler)
        decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
        if not (registering := [each for each in decorators if "pass_dict" in each]):
            return False
        name = self.reference(handler)
        found = self._definitions[name]
        calls = (f"{each}({name})" for each in registering)
        linked = found.linked and "\n".join([found.linked, *calls])
        self._definitions[name] = replace(found, always=True, linked=linked)
        return True

    def _register(self, file: SourceFile, statement: ast.stmt) -> None:
        text = file.text(statement)
        name = next((each for each in bound_by(statement) if each != "_"), text)
        if name in self._definitions:
            del self._definitions[name]
        self._values[name] = file.namespace.get(name)
        self._bind_all(text, file, {})
        runs_there = file.is_importable or isinstance(statement, ast.FunctionDef)
        linked = f"{name} = script.{name}" * name.isidentifier() if runs_there else None
        self._definitions[name] = Definition(name, text, always=True, linked=linked)

    def _copied(self, thing: Any) -> str:
        inner = inspect.unwrap(thing) if isinstance(thing, FunctionType) else thing
        namespace = getattr(inner, "__globals__", None) or _namespace_of(inner)
        file = self.file_of(namespace)
        node = file.definition_of(inner) if isinstance(inner, type | FunctionType) else None
        if node is None:
            name = getattr(thing, "__qualname__", type(thing).__name__)
            raise Unspellable(f"{name}, whose source cannot be found")
        around = enclosing_values(inner, namespace)
        if isinstance(node, ast.Lambda):
            self._bind_all(file.text(node), file, around)
            return f"({file.text(node)})"
        name = node.name
        if name in self._values:
            if _unwrapped(self._values[name]) is not inner:
                raise Unspellable(f"two different things that are both called {name}")
            return name
        self._values[name] = thing
        try:
            self._bind_all(file.text(node), file, around)
        except Unspellable:
            del self._values[name]
            raise
        is_linkable = file.is_script and node in file.tree.body
        linked = f"{name} = script.{name}" if is_linkable else None
        self._definitions[name] = Definition(name, file.text(node), linked=linked)
        return name

    def _bind_all(self, source: str, file: SourceFile, around: dict[str, Any]) -> None:
        try:
            names = globals_read(source)
        except SyntaxError as error:
            raise Unspellable(f"a definition that cannot stand alone ({error.msg})") from error
        for name in names:
            if name in around or name in file.namespace:
                self._bind(name, around.get(name, file.namespace.get(name)), file, name in around)
            elif (found := file.import_of(name)) and found[0] in sys.modules:
                self._definitions.setdefault(name, _import(name, *found))

    def _bind(self, name: str, value: Any, file: SourceFile, is_local: bool) -> None:
        """Gives a name that copied source reads the value that it has there."""
        if name in self._values:
            if _unwrapped(self._values[name]) is not _unwrapped(value):
                raise Unspellable(f"two different things that are both called {name}")
            return
        if (found := file.import_of(name)) and found[0] in sys.modules:
            self._values[name], self._definitions[name] = value, _import(name, *found)
            return
        statements, text = self._spell(value)
        if text == name:
            return
        self._values[name] = value
        linked = None
        if file.is_script and not is_local:
            linked = f"{name} = script.{name}"
            if not file.is_constant(name):
                linked = "\n".join([*statements, f"script.{name} = {name} = {text}"])
        text = "\n".join([*statements, f"{name} = {text}"])
        self._definitions[name] = Definition(name, text, linked=linked)


def users_modules() -> Iterator[dict[str, Any]]:
    """Their namespaces. Asking a lazy module for an attribute could import more."""
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        if is_users_file(name, namespace.get("__file__")) and namespace["__file__"].endswith(".py"):
            yield namespace


def _unwrapped(thing: Any) -> Any:
    return inspect.unwrap(thing) if isinstance(thing, FunctionType) else thing


def _namespace_of(thing: Any) -> dict[str, Any]:
    return vars(sys.modules.get(getattr(thing, "__module__", ""), ModuleType("")))


def _home(thing: Any) -> tuple[str, str] | None:
    """The shortest import that gives it: a module, and the path within that."""
    module, path = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(path, str) or module == "__main__":
        return None
    parts = module.split(".")
    if not all(part.isidentifier() for part in parts) or isinstance(thing, torch.nn.Module):
        return None
    for name in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
        top, _, rest = path.partition(".")
        found = vars(sys.modules[name]).get(top) if name in sys.modules else None
        try:
            if found is not None and _unwrapped(attrgetter(rest)(found) if rest else found) is (
                _unwrapped(thing)
            ):
                return name, path
        except AttributeError:
            continue
    return None


def _import(name: str, module: str, text: str, always: bool = False) -> Definition:
    file = getattr(sys.modules.get(module), "__file__", None)
    if not is_users_file(module, file):
        return Definition(name, text, "import", always=always)
    depth = module.count(".") + (Path(str(file)).stem == "__init__")
    return Definition(name, text, "user-import", str(Path(str(file)).parents[depth]), always)
