"""Finds definitions, imports and set-up in the user's own source files."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_DEFINITIONS = ast.FunctionDef | ast.ClassDef
_IMPORTS = ast.Import | ast.ImportFrom
_SETS_VARIABLE = re.compile(r"os\.environ(?:\[|\.setdefault\()'(\w+)'")


class SourceFile:
    """The parsed source of a module that definitions are copied from."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.path: str = namespace.get("__file__") or ""
        self.module: str = namespace.get("__name__") or ""
        self._lines = linecache.getlines(self.path)
        self.tree = ast.parse("".join(self._lines))

    @property
    def is_script(self) -> bool:
        return self.module == "__main__"

    @cached_property
    def is_importable(self) -> bool:
        """Whether the file has a `__main__` guard, or else only defines things."""
        body = self.tree.body
        has_guard = any(isinstance(s, ast.If) and "__name__" in ast.unparse(s.test) for s in body)
        only_defines = all(isinstance(s, _DEFINITIONS) or not _calls(s) for s in body)
        return (has_guard or only_defines) and Path(self.path).stem.isidentifier()

    def text(self, node: ast.stmt | ast.expr) -> str:
        if isinstance(node, ast.expr):
            return ast.unparse(node)
        return textwrap.dedent(
            "".join(self._lines[_first_line(node) - 1 : node.end_lineno])
        ).rstrip()

    def definition_of(self, thing: Any) -> ast.FunctionDef | ast.ClassDef | ast.Lambda | None:
        nodes = list(ast.walk(self.tree))
        if isinstance(thing, FunctionType):
            code = thing.__code__
            found = [
                node
                for node in nodes
                if isinstance(node, ast.FunctionDef | ast.Lambda)
                and _first_line(node) == code.co_firstlineno
                and getattr(node, "name", "<lambda>") == code.co_name
            ]
            if len(found) > 1:  # lambdas on one line
                found = [node for node in found if _compiles_to(node, code)]
            return next(iter(found), None)
        lines = [function.__code__.co_firstlineno for function in _functions_of(thing)]
        named = [n for n in nodes if isinstance(n, ast.ClassDef) and n.name == thing.__name__]
        around = (n for n in named if any(n.lineno <= at <= (n.end_lineno or 0) for at in lines))
        return next(around, named[-1] if named else None)

    def import_of(self, name: str) -> tuple[str, str] | None:
        """Return the module that a name is imported from, and a statement for just that name."""
        for node in ast.walk(self.tree):
            for alias in node.names if isinstance(node, _IMPORTS) else ():
                if (alias.asname or alias.name.partition(".")[0]) == name:
                    return self._import(node, alias)
        return None

    def imports_for_effect(self) -> Iterator[tuple[str, str]]:
        """Yield the dotted and the unused imports, which may be there to register operators."""
        read = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}
        for node in ast.walk(self.tree):
            for alias in node.names if isinstance(node, _IMPORTS) else ():
                is_dotted = isinstance(node, ast.Import) and "." in alias.name and not alias.asname
                if is_dotted or (alias.asname or alias.name) not in {*read, "*"}:
                    yield self._import(node, alias)

    def imported_modules(self) -> Iterator[str]:
        for node in self.tree.body:
            for alias in node.names if isinstance(node, _IMPORTS) else ():
                yield self._import(node, alias)[0]

    def variables_set(self) -> Iterator[str]:
        """Yield the names of the environment variables that top-level statements set."""
        for node in self.tree.body:
            if found := _SETS_VARIABLE.match(ast.unparse(node)):
                yield found[1]

    def registrations(self, operator: str) -> Iterator[ast.stmt]:
        """Yield the statements that define a custom operator, such as `shop::gate`."""
        namespace, _, name = operator.partition("::")
        bound: set[str] = set()
        for statement in self.tree.body:
            heads = getattr(statement, "decorator_list", [statement])
            nodes = [node for head in heads for node in ast.walk(head)]
            texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
            words = {text.partition("(")[0].partition(".")[0].strip() for text in texts}
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            opens = namespace in words and "Library" in ast.unparse(statement)
            registers = isinstance(statement, ast.FunctionDef | ast.Expr) and names & bound
            if _calls(statement) and (opens or registers or words & {operator, name}):
                bound.update(bound_by(statement))
                yield statement

    def constant(self, name: str) -> ast.expr | None:
        """Return a global's expression, if it is assigned once, without a call, and not changed."""
        code = [each for each in self.tree.body if not isinstance(each, _DEFINITIONS)]
        writes = [each for each in code if name in bound_by(each) or _changes(each, name)]
        if len(writes) != 1 or not isinstance(writes[0], ast.Assign) or _calls(writes[0]):
            return None
        return writes[0].value if ast.unparse(writes[0]).startswith(f"{name} = ") else None

    def _import(self, node: Any, alias: ast.alias) -> tuple[str, str]:
        if isinstance(node, ast.Import):
            return alias.name, f"import {ast.unparse(alias)}"
        module = node.module or ""
        with suppress(ImportError):
            module = resolve_name("." * node.level + module, self.namespace.get("__package__"))
        return module, f"from {module} import {ast.unparse(alias)}"


def _first_line(node: Any) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def _functions_of(thing: Any) -> list[FunctionType]:
    """Return a function itself, or the methods of a class, without their wrappers."""
    members = [thing] if isinstance(thing, FunctionType) else vars(thing).values()
    inner = (getattr(each, "__func__", getattr(each, "fget", each)) for each in members)
    unwrapped = (inspect.unwrap(each) for each in inner if isinstance(each, FunctionType))
    return [each for each in unwrapped if isinstance(each, FunctionType)]


def globals_read(source: str) -> list[str]:
    """Return the global names that source reads. Raises SyntaxError."""
    found: dict[str, None] = {}
    pending = [compile(source, "<definition>", "exec", dont_inherit=True)]
    for code in pending:
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]
        stored: set[str] = set()
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname == "STORE_NAME":
                stored.add(name)
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name not in stored:
                found[name] = None
    return [name for name in found if not name.startswith("__")]


def enclosing_values(thing: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the known variables of the functions that enclose a local definition."""
    values: dict[str, Any] = {}
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if (
            frame.f_globals is namespace
            and f"{frame.f_code.co_name}.<locals>" in thing.__qualname__
        ):
            values = frame.f_locals | values
    for function in _functions_of(thing):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # it has no value yet
                values[name] = cell.cell_contents
    return values


def _calls(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def _changes(statement: ast.stmt, name: str) -> bool:
    holders = (n.value for n in ast.walk(statement) if isinstance(n, ast.Attribute | ast.Subscript))
    return any(isinstance(each, ast.Name) and each.id == name for each in holders)


def _compiles_to(node: Any, code: CodeType) -> bool:
    constants = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
    words = {getattr(each, "id", getattr(each, "attr", None)) for each in ast.walk(node)}
    own = {each for each in code.co_consts if isinstance(each, int | float | str)}
    return own <= constants and {*code.co_names, *code.co_freevars} <= words
