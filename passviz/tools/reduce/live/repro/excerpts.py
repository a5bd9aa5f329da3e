"""Copies definitions out of passviz's source, with all that they need, into a script.

A script that is made of the very code that passviz runs cannot drift from it.
"""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any


class Excerpts:
    """The imports and copied definitions at the head of a standalone script."""

    def __init__(self) -> None:
        self._setup: list[str] = []  # what must run before the imports
        self._late: list[str] = []  # the user's modules, and what puts them on the path
        self._modules: set[str] = set()
        self._names: dict[str, set[str]] = defaultdict(set)
        self._definitions: list[str] = []
        self._seen: set[ast.stmt] = set()

    def text(self) -> str:
        names = sorted(self._names.items())
        imports = [f"import {module}" for module in sorted(self._modules)]
        imports += [f"from {module} import {', '.join(sorted(each))}" for module, each in names]
        own = [line for line in imports if _top(line.split()[1]) in sys.stdlib_module_names]
        others = [line for line in imports if line not in own]
        groups = (["from __future__ import annotations"], own, self._setup, others, self._late)
        head = "\n\n".join("\n".join(group) for group in groups if group)
        return "\n\n\n".join([head, *self._definitions])

    def imports(self, module: str, name: str = "") -> None:
        (self._names[module] if name else self._modules).add(name or module)

    def add_import(self, statement: str) -> None:
        words = statement.split()
        self.imports(*((words[1], " ".join(words[3:])) if words[0] == "from" else (statement[7:],)))

    def add_setup(self, statement: str) -> None:
        self._setup.append(statement)

    def add_late_import(self, statement: str) -> None:
        if statement not in self._late:
            self._late.append(statement)

    def defined(self) -> set[str]:
        """The names of the copied definitions."""
        return {name for statement in self._seen for name in _bound(statement)}

    def copy_name(self, module: str, name: str) -> str:
        """Copies a global of one of passviz's own modules."""
        self._look_up(module, name)
        return name

    def copy(self, thing: Any) -> str:
        """Makes a function or a class available, and gives the name that it has there."""
        module, name = thing.__module__, thing.__name__
        if not name.isidentifier():
            raise ValueError(f"{module} defines it as a lambda, which cannot be copied")
        if not inspect.isfunction(thing):
            self._take(module, name)
            return name
        # It may be a closure, or belong to another package's backend, which imports passviz.
        thing = inspect.unwrap(thing)
        line = thing.__code__.co_firstlineno
        for key, value in inspect.getclosurevars(thing).nonlocals.items():
            if (setting := f"{key} = {value!r}") not in self._definitions:
                self._definitions.append(setting)
        found = (node for node in ast.walk(_tree(module)) if isinstance(node, ast.FunctionDef))
        self._add(module, next(node for node in found if _first_line(node) == line))
        return name

    def _take(self, module: str, name: str) -> None:
        if _top(module) == "passviz":
            self._look_up(module, name)
        else:
            self.imports(module, name)

    def _look_up(self, module: str, name: str) -> None:
        for statement in _tree(module).body:
            if name not in _bound(statement):
                continue
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                self._add(module, statement)
                continue
            alias = next(each for each in statement.names if _alias_name(each) == name)
            if isinstance(statement, ast.Import):
                self.imports(ast.unparse(alias))
            else:
                self._take(statement.module or "", ast.unparse(alias))

    def _add(self, module: str, statement: ast.stmt) -> None:
        if statement in self._seen:
            return
        self._seen.add(statement)
        # Such as an environment variable that keeps an import from downloading an SDK.
        for setup in _tree(module).body:
            if isinstance(setup, ast.Assign) and not _bound(setup):
                self._add(module, setup)
        for name in _free(statement):
            self._look_up(module, name)
        lines = _source(module).splitlines()[_first_line(statement) - 1 : statement.end_lineno]
        text = textwrap.dedent("\n".join(lines))
        (self._definitions if _bound(statement) else self._setup).append(text)


@cache
def _source(module: str) -> str:
    return inspect.getsource(import_module(module))


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse(_source(module))


def _top(module: str) -> str:
    return module.partition(".")[0]


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _alias_name(alias: ast.alias) -> str:
    return alias.asname or _top(alias.name)


def _bound(statement: ast.AST) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.alias):
        return {_alias_name(statement)}
    if isinstance(statement, ast.Name):
        return {statement.id} if isinstance(statement.ctx, ast.Store) else set()
    return {name for child in ast.iter_child_nodes(statement) for name in _bound(child)}


def _free(statement: ast.stmt) -> Iterator[str]:
    nodes = list(ast.walk(statement))
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    own.update(name for node in nodes if isinstance(node, ast.Name) for name in _bound(node))
    return (node.id for node in nodes if isinstance(node, ast.Name) and node.id not in own)
