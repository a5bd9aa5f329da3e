"""Imports the modules and files that --pass and --import name, always from their source."""

from __future__ import annotations

import importlib
import importlib.util
import linecache
import pdb
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from passviz.capture.patches import Patches
from passviz.errors import InputError
from passviz.protocol.pass_option import is_file

_INSTALLED = {
    Path(folder).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
}


def import_user_code(place: str, directory: str | None) -> ModuleType:
    """Import a Python file or a module by name.

    The user's folders are searched last, so a stray `random.py` cannot shadow the real module.
    """
    folder = Path(directory or ".").resolve()
    _forget_if_edited()
    _FINDER.search(folder)
    with _explained(place):
        if is_file(place):
            return _import_file((folder / Path(place).expanduser()).resolve())
        return importlib.import_module(place)


def import_from_source(*folders: Path) -> None:
    """From now on, load the modules in these folders from source and not from bytecode."""
    _FINDER.cover(*folders)


class _SourceLoader(SourceFileLoader):
    """Loads from source, since bytecode is validated by size and whole seconds and misses quick
    edits.
    """

    source: bytes | None = None

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        _FINDER.loaders.append(self)
        return self.source_to_code(self.source, self.path)

    def is_stale(self) -> bool:
        try:
            return self.get_data(self.path) != self.source
        except OSError:
            return True


class _UserFinder:
    """Finds modules as Python does, and gives those in the user's folders to `_SourceLoader`."""

    def __init__(self) -> None:
        self.folders: set[Path] = set()
        self.loaders: list[_SourceLoader] = []

    def search(self, folder: Path) -> None:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        self.cover(folder)

    def cover(self, *folders: Path) -> None:
        self.folders.update(folders)
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        importlib.invalidate_caches()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        around = set(Path(spec.loader.path).resolve().parents)
        if around & _INSTALLED or not around & self.folders:
            return None
        spec.loader = _SourceLoader(name, spec.loader.path)
        return spec


_FINDER = _UserFinder()


def _forget_if_edited() -> None:
    if any(loader.is_stale() for loader in _FINDER.loaders):
        for loader in _FINDER.loaders:
            sys.modules.pop(loader.name, None)
        _FINDER.loaders.clear()
        linecache.checkcache()


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check its path.")
    # Under its own name where that finds it, so that relative imports work and a file which
    # is also imported by another runs once. ExecuTorch's own files lie in a namespace package.
    for package in reversed(path.parents):
        if package.name in sys.modules and _finds(name := _name(path, package.parent), path):
            return importlib.import_module(name)
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    _FINDER.search(root)
    if _finds(name := _name(path, root), path):
        return importlib.import_module(name)
    name = f"{path.stem}@{path.parent}".replace(".", "_")
    if name not in sys.modules:
        loader = _SourceLoader(name, str(path))
        spec = ModuleSpec(name, loader, origin=str(path))
        spec.has_location = True
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _name(path: Path, root: Path) -> str:
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _finds(name: str, path: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path)


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except SyntaxError as error:
        where = f"{error.filename or place}, line {error.lineno}"
        raise InputError(f"{where}: {error.msg}. Fix it and run again.") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {place}. Install it, run from its folder, or give the "
                "path of its .py file."
            ) from error
        raise InputError(f"Importing {place} failed{describe_failure(error)}") from error


def describe_failure(error: BaseException) -> str:
    """Return the end of a sentence that names the user's last line and the exception."""
    own = {loader.path for loader in _FINDER.loaders}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
    where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
    return f"{where}: {type(error).__name__}: {error}"


@contextmanager
def passing_breakpoints() -> Iterator[None]:
    """Skip any `breakpoint()` that runs on import, when there is no trace or terminal yet."""

    def passed(*args: Any, **kwargs: Any) -> None:
        frame = sys._getframe(1)
        at = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        print(f"The breakpoint() at {at} was skipped: it runs on import. Move it into the pass.")

    patches = Patches()
    patches.set(sys, "breakpointhook", passed)
    patches.set(pdb, "set_trace", passed)
    try:
        yield
    finally:
        patches.remove()
