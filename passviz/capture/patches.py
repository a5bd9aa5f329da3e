"""Installs and removes every patch. Nothing else in passviz changes another library's objects."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any

# A hook is called as hook(original, *args, **kwargs). Its own parameters go before a `/`, or they
# could clash with the caller's keywords.
Hook = Callable[..., Any]

_SLOT = "the hook goes here"


class Patches:
    """A set of patches to other libraries, which are removed together."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._intercepted: set[FunctionType] = set()
        self._importer: _Importer | None = None

    def remove(self) -> None:
        self._undo.close()
        self._intercepted.clear()
        self._importer = None

    def set(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self._undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            self._undo.callback(delattr, owner, name)
        setattr(owner, name, value)

    def set_item(self, owner: dict[Any, Any], key: object, value: Any) -> None:
        """Add an entry to a library's table, such as one of hooks."""
        self._undo.callback(owner.pop, key, None)
        owner[key] = value

    def swap_code(self, function: FunctionType, code: CodeType) -> None:
        self._undo.callback(setattr, function, "__code__", function.__code__)
        function.__code__ = code

    def intercept(self, function: FunctionType, hook: Hook) -> None:
        """Route calls through `hook`. The function stays the same object, so the patch also
        reaches whoever imported it by name or holds it in a list."""
        if function in self._intercepted:
            return
        self._intercepted.add(function)
        code = function.__code__
        original = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        original.__name__, original.__qualname__ = function.__name__, function.__qualname__
        original.__kwdefaults__ = function.__kwdefaults__
        # Since Python 3.14, reading annotations evaluates them, which may raise NameError.
        lazy = getattr(function, "__annotate__", None)
        annotations = "__annotate__" if lazy else "__annotations__"
        setattr(original, annotations, getattr(function, annotations))
        vars(original).update(vars(function))
        trampoline = _trampoline(len(code.co_freevars)).replace(co_name=code.co_name)
        self.swap_code(function, with_constant(trampoline, _SLOT, partial(hook, original)))
        self.set(function, "__wrapped__", original)

    def after_import(self, name: str, install: Callable[[ModuleType], None]) -> None:
        """Call `install` once a module has been imported. The module is never imported just for
        this, because that could change what the program does."""
        if name in sys.modules:
            install(sys.modules[name])
            return
        if self._importer is None:
            self._importer = _Importer()
            sys.meta_path.insert(0, self._importer)
            self._undo.callback(self._importer.leave)
        self._importer.waiting.setdefault(name, []).append(install)


def with_constant(code: CodeType, slot: str, value: object) -> CodeType:
    """Replace the string constant `slot` in `code` with `value`. Passing a value this way adds no
    name to the code's module."""

    def filled(constant: object) -> object:
        if isinstance(constant, CodeType):
            return with_constant(constant, slot, value)
        return value if isinstance(constant, str) and constant == slot else constant

    return code.replace(co_consts=tuple(map(filled, code.co_consts)))


@cache
def _trampoline(cells: int) -> CodeType:
    # A function only accepts code with as many free variables as its closure has cells.
    names = ", ".join(f"cell{index}" for index in range(cells))
    source = (
        f"def outer({names}):\n"
        f"    def trampoline(*args, **kwargs):\n"
        f"        return {_SLOT!r}.__call__(*args, **kwargs)\n"
        f"        ({names})\n"
        f"    return trampoline\n"
    )
    scope: dict[str, Any] = {}
    # The file must exist, or `inspect.stack` would search all modules for each such frame.
    exec(compile(source, __file__, "exec"), scope)
    first_line = _trampoline.__wrapped__.__code__.co_firstlineno
    return scope["outer"](*[None] * cells).__code__.replace(co_firstlineno=first_line)


class _Importer:
    """Runs installers as soon as their module has been executed."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}

    def leave(self) -> None:
        self.waiting.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        installers = self.waiting.pop(name, None)
        if installers is None:
            return None
        try:
            spec = find_spec(name)
        finally:
            # The caller may only be checking whether the module exists, so keep waiting for it.
            self.waiting[name] = installers
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module  # another set of patches may have wrapped this already

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            for install in self.waiting.pop(name, ()):
                install(module)

        loader.exec_module = exec_module
        return spec
