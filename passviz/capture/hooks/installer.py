"""Finds upstream's functions once their modules are imported, and reports any that have moved."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any

from passviz.capture.patches import Hook, Patches


class HookInstaller:
    """Hooks upstream's functions and classes by name, as their modules are imported."""

    def __init__(self, patches: Patches, note: Callable[[str], None]) -> None:
        self.patches = patches
        self._note = note

    def find(self, path: str, loss: str | None, use: Callable[[Any], None]) -> None:
        """Call `use` with the object at `path`, which has the form "module:Class.name".

        `loss` says what the trace lacks if the object is missing. It is None for an object that
        only some supported releases have.
        """
        module_name, _, dotted = path.partition(":")

        def look(module: ModuleType) -> None:
            thing: Any = module
            for name in dotted.split("."):
                thing = inspect.getattr_static(thing, name, None)
            if thing is not None:
                use(getattr(thing, "__func__", thing))
            elif loss:
                self._note(f"This release has no {module_name}.{dotted}, so {loss}.")

        self.patches.after_import(module_name, look)
        if loss:
            self._expect(module_name, loss)

    def _expect(self, module_name: str, loss: str) -> None:
        """Report a module that has moved. It would never be imported, so its package is checked."""
        package_name = module_name.rpartition(".")[0]
        if module_name in sys.modules or not package_name:
            return

        def look(package: ModuleType) -> None:
            if not PathFinder.find_spec(module_name, getattr(package, "__path__", [])):
                self._note(f"This release has no {module_name}, so {loss}.")

        self.patches.after_import(package_name, look)
        self._expect(package_name, loss)

    def hook(self, path: str, loss: str | None, hook: Hook) -> None:
        def intercept(function: Any) -> None:
            if isinstance(function, FunctionType):
                self.patches.intercept(function, hook)
            elif loss:
                self._note(f"In this release {path} is no plain function, so {loss}.")

        self.find(path, loss, intercept)

    def each_subclass(self, base: type, use: Callable[[type], None]) -> None:
        """Call `use` with `base` and each of its subclasses, including those defined later."""
        for kind in with_subclasses(base):
            use(kind)
        own = vars(base).get("__init_subclass__")

        def init_subclass(kind: type, /, **options: Any) -> None:
            inherited = super(base, kind).__init_subclass__  # type: ignore[arg-type]
            (own.__get__(None, kind) if own else inherited)(**options)
            use(kind)

        self.patches.set(base, "__init_subclass__", classmethod(init_subclass))

    def hook_methods(self, kind: type, names: tuple[str, ...], hook: Hook) -> None:
        for name in names:
            member = vars(kind).get(name)
            function = getattr(member, "__func__", member)
            if isinstance(function, FunctionType):
                self.patches.intercept(function, hook)


def with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    child: type
    for child in type.__subclasses__(kind):
        yield from with_subclasses(child)
