"""Keeps the names in generated source, each with the import or the definition that it needs."""

from __future__ import annotations

import ast
import builtins
import inspect
import keyword
import os
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, get_args

import torch
from msgspec.structs import replace

from passviz.ownership import is_users_file
from passviz.tools.reduce.flow import Definition, Form
from passviz.tools.reduce.flow_source import quoted, unused_name
from passviz.tools.reduce.live.extraction.user_calls import without_cache
from passviz.tools.reduce.live.source.literals import NotExpressible
from passviz.tools.reduce.live.source.user_files import (
    SourceFile,
    bound_by,
    enclosing_values,
    globals_read,
)

# What these modules define is written with its full name, such as `torch.nn.ReLU`.
_DOTTED = ("torch", "torch.nn", "torch.nn.functional", "operator", "math")
_LOCAL_VARIABLES = "args kwargs actual expected eager compiled method"  # of a generated function
_RESERVED = {*get_args(Form), *_LOCAL_VARIABLES.split(), *dir(builtins), *keyword.kwlist}
_FRAMEWORKS = ("torch", "torchao", "executorch")
_LAZY_ANNOTATIONS = "from __future__ import annotations"

# Returns the statements that must run first, and then an expression for a value.
WriteValue = Callable[[Any], tuple[tuple[str, ...], str]]


class Names:
    """Imports what can be imported, and copies what only the user's script or passviz defines."""

    def __init__(self, write_value: WriteValue) -> None:
        self.environment: dict[str, str] = {}  # the variables that the copied code's files set
        self._write_value = write_value
        self._definitions: dict[str, Definition] = {}  # each comes after those that it needs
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

    def import_folders(self, file: SourceFile) -> tuple[str, ...]:
        """Return the folders of the user's modules that a file imports."""
        return tuple(dict.fromkeys(filter(None, map(_folder_of, file.imported_modules()))))

    def modules(self, *names: str) -> None:
        for name in names:
            self._values.setdefault(name, sys.modules.get(name))
            self._definitions.setdefault(name, Definition(name, f"import {name}", "import"))

    def variable(self, words: str) -> str:
        name = unused_name(words, {*_RESERVED, *self._values, *self._variables})
        self._variables.add(name)
        return name

    def imported(self, module: str, name: str, alias: str = "") -> str:
        """Import a name from a module, and return what it is called in the generated source."""
        value, wanted = getattr(import_module(module), name), alias or name
        while self._values.setdefault(wanted, value) is not value or wanted in _RESERVED:
            wanted += "_"
        text = f"from {module} import {name}" + (f" as {wanted}" if wanted != name else "")
        if not _is_dotted_name(module):
            text = f"{wanted} = {self._dynamic_import(module)}.{name}"
        self._definitions.setdefault(wanted, _import(wanted, module, text))
        return wanted

    def is_imported(self, thing: Any) -> bool:
        return _public_location(thing) is not None

    def reference(self, thing: Any) -> str:
        """Return an expression for a class, a function or a module."""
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
        if location := _public_location(thing):
            top, dot, rest = location[1].partition(".")
            return self.imported(location[0], top) + dot + rest
        return self._copy(thing)

    def add_effects(self, namespace: dict[str, Any], operators: set[str]) -> None:
        """Repeat a module's side effects that a lowering may depend on.

        These are imports that register operators, environment variables, and the definitions of
        the given custom operators.
        """
        file = self.file_of(namespace)
        for module, text in file.imports_for_effect():
            if module.partition(".")[0] in _FRAMEWORKS and module in sys.modules:
                self._definitions.setdefault(text, Definition(text, text, "import", always=True))
        self.environment |= {n: os.environ[n] for n in file.variables_set() if n in os.environ}
        found = {each for operator in operators for each in file.registrations(operator)}
        if found and not file.is_script:
            self.add_import_for_effect(namespace["__name__"])
        elif found:
            for statement in sorted(found, key=lambda each: each.lineno):
                self._add_registration(file, statement)

    def add_import_for_effect(self, module: str) -> None:
        is_plain = _is_dotted_name(module)
        text = f"import {module}  # noqa: F401" if is_plain else self._dynamic_import(module)
        self._definitions[text] = _import(text, module, text, always=True)

    def add_statement(self, text: str) -> None:
        self._definitions[text] = Definition(text, text, always=True)

    def add_global(self, name: str, value: Any, text: str) -> str:
        self._values[name], self._definitions[name] = value, Definition(name, f"{name} = {text}")
        return name

    def add_decorated(self, handler: Any) -> bool:
        """Copy a function whose decorators register it as a pattern. Return False if none does."""
        node = self.file_of(getattr(handler, "__globals__", {})).definition_of(handler)
        if not any(
            "pass_dict" in ast.unparse(each) for each in getattr(node, "decorator_list", ())
        ):
            return False
        name = self.reference(handler)
        self._definitions[name] = replace(self._definitions[name], always=True)
        return True

    def _dynamic_import(self, module: str) -> str:
        return f"{self.imported('importlib', 'import_module')}({quoted(module)})"

    def _add_registration(self, file: SourceFile, statement: ast.stmt) -> None:
        text = file.text(statement)
        name = next((each for each in bound_by(statement) if each != "_"), text)
        self._definitions.pop(name, None)
        self._values[name] = file.namespace.get(name)
        self._define_globals(text, file, {})
        self._definitions[name] = Definition(name, text, always=True, in_script=True)

    def _copy(self, thing: Any) -> str:
        """Copy the source of a class or a function, with everything that it refers to."""
        inner = _unwrapped(thing)
        namespace = getattr(inner, "__globals__", None) or _namespace_of(inner)
        file = self.file_of(namespace)
        node = file.definition_of(inner) if isinstance(inner, type | FunctionType) else None
        if node is None:
            name = getattr(thing, "__qualname__", type(thing).__name__)
            raise NotExpressible(f"{name}, whose source cannot be found")
        enclosing = enclosing_values(inner, namespace)
        if isinstance(node, ast.Lambda):
            self._define_globals(file.text(node), file, enclosing)
            return f"({file.text(node)})"
        name = node.name
        if self._is_defined(name, inner):
            return name
        self._values[name] = thing
        try:
            self._define_globals(file.text(node), file, enclosing)
        except NotExpressible:
            del self._values[name]
            raise
        in_script = file.is_script and node in file.tree.body
        self._definitions[name] = Definition(name, file.text(node), in_script=in_script)
        return name

    def _define_globals(self, source: str, file: SourceFile, enclosing: dict[str, Any]) -> None:
        """Define each name that copied source reads, with the value that it has in its file."""
        if is_passviz(file.module):  # its annotations name types that a reader does not need
            source = f"{_LAZY_ANNOTATIONS}\n{source}"
            lazy = Definition(_LAZY_ANNOTATIONS, _LAZY_ANNOTATIONS, "import", always=True)
            self._definitions[lazy.name] = lazy
        try:
            names = globals_read(source)
        except SyntaxError as error:
            raise NotExpressible(f"a definition that cannot stand alone ({error.msg})") from error
        for name in names:
            has_value = name in enclosing or name in file.namespace
            value = enclosing.get(name, file.namespace.get(name))
            if has_value and self._is_defined(name, value):
                continue
            module, statement = file.import_of(name) or ("", "")
            if module in sys.modules and not is_passviz(module):
                self._definitions.setdefault(name, _import(name, module, statement))
                self._values |= {name: value} if has_value else {}
            elif has_value:
                self._define_value(name, value, file, name in enclosing)

    def _define_value(self, name: str, value: Any, file: SourceFile, is_local: bool) -> None:
        constant = None if is_local else file.constant(name)
        if isinstance(constant, ast.Attribute):  # an alias, such as `aten = ops.edge.aten`
            statements, text = tuple[str, ...](), ast.unparse(constant)
            self._define_globals(text, file, {})
        else:
            statements, text = self._write_value(value)
        if text != name:
            self._values[name] = value
            text = "\n".join([*statements, f"{name} = {text}"])
            in_script = file.is_script and constant is not None
            self._definitions[name] = Definition(name, text, in_script=in_script)

    def _is_defined(self, name: str, value: Any) -> bool:
        if name in self._values and _unwrapped(self._values[name]) is not _unwrapped(value):
            raise NotExpressible(f"two different things that are both called {name}")
        return name in self._values


def users_modules() -> Iterator[dict[str, Any]]:
    """Yield the namespaces of the user's modules, without making a lazy module import more."""
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        if is_users_file(name, namespace.get("__file__")) and namespace["__file__"].endswith(".py"):
            yield namespace


def is_passviz(module: str) -> bool:
    return module.partition(".")[0] == "passviz"


def _is_dotted_name(module: str) -> bool:
    return all(part.isidentifier() for part in module.split("."))


def _unwrapped(thing: Any) -> Any:
    thing = without_cache(thing)
    return inspect.unwrap(thing) if isinstance(thing, FunctionType) else thing


def _namespace_of(thing: Any) -> dict[str, Any]:
    return vars(sys.modules.get(getattr(thing, "__module__", ""), ModuleType("")))


def _public_location(thing: Any) -> tuple[str, str] | None:
    """Return the shortest module name that something can be imported from, and its name there."""
    module, path = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(path, str):
        return None
    if module == "__main__" or is_passviz(module) or "@" in module:
        return None
    if isinstance(thing, torch.nn.Module):
        return None
    parts, (top, _, rest) = module.split("."), path.partition(".")
    for name in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
        found = vars(sys.modules[name]).get(top) if name in sys.modules else None
        try:
            found = attrgetter(rest)(found) if rest else found
        except AttributeError:
            continue
        if found is not None and _unwrapped(found) is _unwrapped(thing):
            return name, path
    return None


def _folder_of(module: str) -> str:
    """Return the folder that a module of the user's is imported from, or "" for a library."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not is_users_file(module, file):
        return ""
    return str(Path(str(file)).parents[module.count(".") + (Path(str(file)).stem == "__init__")])


def _import(name: str, module: str, text: str, always: bool = False) -> Definition:
    folder = _folder_of(module)
    return Definition(name, text, "user-import" if folder else "import", folder, always)
