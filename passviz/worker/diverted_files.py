"""Sends the programs that a script saves to a scratch folder, and lets it read them back.

A run with a pass off must never leave its program where the user's own would be. Diverted are
files with a program's suffix, whoever writes them, and any binary file that the user's own code
writes anew. Only Python's file functions, and the native loaders named here, are covered.
"""

from __future__ import annotations

import builtins
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from passviz.capture.patches import Patches
from passviz.ownership import is_users_file
from passviz.protocol.messages import stamp_of

PROGRAM_SUFFIXES = (".pte", ".ptd", ".bpte", ".pt2", ".etrecord")

_SYSTEM = ("/dev/", "/proc/", "/sys/")
_ON_BEHALF = ("pathlib", "shutil", __name__)  # these open files for their callers
_ON_A_PATH = ("stat", "lstat", "chmod", "utime", "access", "listxattr", "getxattr", "setxattr")
_WRITES = os.O_WRONLY | os.O_RDWR
# Native code opens these functions' files. Each with the place of its path, and whether it writes.
_NATIVE = (
    ("torch.export", "save", 1, True),
    ("torch.export", "load", 0, False),
    ("executorch.extension.pybindings.portable_lib", "_load_program", 0, False),
    ("executorch.extension.pybindings.portable_lib", "_load_for_executorch", 0, False),
)


class DivertedFiles:
    """The files that one run of a script has written elsewhere than it meant to."""

    def __init__(self, scratch: Path) -> None:
        self.read: set[str] = set()  # the files that it has opened to read
        self._began = time.time_ns()
        self._scratch = scratch
        self._names: dict[str, str] = {}  # by real path, the name within the scratch folder
        self._temporary: list[str] = []
        self._patches = Patches()

    @contextmanager
    def diverting(self) -> Iterator[None]:
        for owner in (builtins, io):
            self._wrap(owner, "open", self._open)
        if accessor := getattr(Path, "_accessor", None):  # Python 3.10 has its own references
            for name in ("open", "stat", "rename", "replace", "unlink", "chmod"):
                module = io if name == "open" else os
                self._patches.set(accessor, name, partial(_call_by_name, module, name))
        self._wrap(os, "open", self._open_descriptor)
        for name in filter(partial(hasattr, os), _ON_A_PATH):
            self._wrap(os, name, partial(self._with_path, 0, False))
        for name in ("remove", "unlink"):
            self._wrap(os, name, self._remove)
        for name in ("rename", "replace"):
            self._wrap(os, name, self._rename)
        self._wrap(subprocess.Popen, "__init__", self._start_process)
        self._wrap(tempfile, "mkdtemp", self._make_temporary)
        for module_name, name, place, writes in _NATIVE:
            hook = partial(self._with_path, place, writes) if writes else self._load
            self._patches.after_import(module_name, partial(self._wrap, name=name, hook=hook))
        try:
            yield
        finally:
            self._patches.remove()

    def close(self) -> None:
        """A script that is stopped runs none of its own clean-up."""
        self._patches.remove()
        for folder in self.temporary_folders():
            shutil.rmtree(folder, ignore_errors=True)

    def temporary_folders(self) -> list[str]:
        """Those that the script has made, and that are still there."""
        self._temporary = list(filter(os.path.isdir, self._temporary))
        return self._temporary

    def carried_over(self) -> Callable[[Path], None]:
        """Keeps the files so far, and gives what puts them into a resumed run's folder."""
        paths = (self._scratch / name for name in self._names.values())
        kept = {path.relative_to(self._scratch): path.open("rb") for path in paths if path.exists()}

        def restore(scratch: Path) -> None:
            self._scratch = scratch
            for name, file in kept.items():
                (scratch / name).parent.mkdir(exist_ok=True)
                with file, open(f"/proc/self/fd/{file.fileno()}", "rb") as own:
                    (scratch / name).write_bytes(own.read())

        return restore

    def _wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        # A builtin that is kept as a class attribute does not bind, so neither may its wrapper.
        self._patches.set(owner, name, wrapper if isinstance(owner, type) else partial(wrapper))

    def _shown(self, file: Any, divert: bool = False) -> Any:
        """Where a path really leads. `divert` sends it to the scratch folder from now on."""
        if not (divert or self._names) or not isinstance(file, str | bytes | os.PathLike):
            return file
        path = os.path.abspath(os.fsdecode(file))
        if path not in self._names:
            own = (*_SYSTEM, f"{self._scratch}/", *(f"{each}/" for each in self._temporary))
            if not divert or path.startswith(own) or not os.path.isdir(os.path.dirname(path)):
                return file
            self._names[path] = f"saved-{len(self._names)}/{os.path.basename(path)}"
            (self._scratch / self._names[path]).parent.mkdir(exist_ok=True)
        return str(self._scratch / self._names[path])

    def _open(self, original: Any, /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not set(mode) & set("wxa+"):
            shown = self._shown(file)
            opened = original(shown, mode, *args, **kwargs)
            self._note_read(shown)
            return opened
        anew = "w" in mode or "x" in mode
        divert = _is_program(file) or (anew and "b" in mode and _users_call(sys._getframe(1)))
        return original(self._for_writing(file, divert, anew), mode, *args, **kwargs)

    def _open_descriptor(
        self, original: Any, /, path: Any, flags: int, *args: Any, **kw: Any
    ) -> Any:
        if kw.get("dir_fd") is None:
            # What must not exist yet, such as a temporary file, can replace nothing.
            divert = bool(flags & _WRITES) and not flags & os.O_EXCL and _is_program(path)
            path = self._for_writing(path, divert, bool(flags & os.O_TRUNC and flags & os.O_CREAT))
        return original(path, flags, *args, **kw)

    def _note_read(self, file: Any) -> None:
        """What is newer than the run is its own work, and no input of it."""
        if isinstance(file, str | os.PathLike):
            path = os.path.abspath(os.fsdecode(file))
            if not path.startswith(_SYSTEM) and 0 <= stamp_of(path) < self._began:
                self.read.add(path)

    def _for_writing(self, file: Any, divert: bool, anew: bool) -> Any:
        if not divert or anew or self._shown(file) is not file or not os.path.isfile(file):
            return self._shown(file, divert)
        content = Path(os.fsdecode(file)).read_bytes()
        shown = self._shown(file, divert)
        if shown is not file:
            Path(shown).write_bytes(content)
        return shown

    def _with_path(self, place: int, writes: bool, original: Any, /, *args: Any, **kw: Any) -> Any:
        if place < len(args) and kw.get("dir_fd") is None:
            args = (*args[:place], self._shown(args[place], writes), *args[place + 1 :])
        elif "f" in kw:
            kw["f"] = self._shown(kw["f"], writes)
        return original(*args, **kw)

    def _load(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._note_read(self._shown(args[0] if args else kwargs.get("f")))
        return self._with_path(0, False, original, *args, **kwargs)

    def _remove(self, original: Any, /, path: Any, *, dir_fd: int | None = None) -> None:
        if dir_fd is not None:
            original(path, dir_fd=dir_fd)
        elif _is_program(path) and os.path.isfile(path) and not _from_tempfile(sys._getframe(1)):
            with suppress(FileNotFoundError):
                original(self._shown(path, divert=True))
        else:
            original(self._shown(path))

    def _rename(self, original: Any, /, src: Any, dst: Any, **kwargs: Any) -> None:
        source = self._shown(src)
        if kwargs or not (source is not src or _is_program(src) or _is_program(dst)):
            original(src, dst, **kwargs)
            return
        shutil.copyfile(source, self._shown(dst, divert=True))
        os.remove(src)

    def _start_process(
        self, original: Any, process: Any, /, args: Any, *rest: Any, **kw: Any
    ) -> None:
        if isinstance(args, list | tuple):
            args = list(map(self._argument, args))
        original(process, args, *rest, **kw)

    def _argument(self, word: Any) -> Any:
        if isinstance(word, str) and word.startswith("-") and "=" in word:
            flag, _, value = word.partition("=")
            return f"{flag}={self._shown(value)}"
        return self._shown(word)

    def _make_temporary(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        folder = original(*args, **kwargs)
        # One inside another folder may be a step towards a lasting file, as in a cache.
        if os.path.dirname(os.fsdecode(folder)) == tempfile.gettempdir():
            self._temporary.append(os.fsdecode(folder))
        return folder


def _is_program(file: Any) -> bool:
    is_path = isinstance(file, str | bytes | os.PathLike)
    return is_path and os.fsdecode(file).lower().endswith(PROGRAM_SUFFIXES)


def _caller(frame: FrameType) -> FrameType:
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_ON_BEHALF):
        frame = frame.f_back
    return frame


def _users_call(frame: FrameType) -> bool:
    caller = _caller(frame)
    name = str(caller.f_globals.get("__name__"))
    return name == "__main__" or is_users_file(name, caller.f_code.co_filename)


def _from_tempfile(frame: FrameType) -> bool:
    return _caller(frame).f_globals.get("__name__") == "tempfile"


def _call_by_name(module: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(module, name)(*args, **kwargs)
