"""Hooks the ways in which a program starts a process, so that the child records itself too.

Every Python child imports this module as it starts, so it uses only the standard library.
"""

from __future__ import annotations

import atexit
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from types import FrameType
from typing import Any, ClassVar, NamedTuple

from passviz.capture.patches import Patches

VARIABLE = "PASSVIZ_PARENT"
# These files in the shared folder are flags.
OTHER_PYTHON = "other-python"  # a child of another Python installation has used torch.fx
ISOLATED_PYTHON = "isolated-python"  # a child has options that keep passviz out
PASS_SKIPPED = "pass-skipped"  # a child has skipped a pass, which makes the whole run a trial

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_PATHS = (str, bytes, os.PathLike)
_HOOKS = ("passviz.worker.children", "passviz.capture.patches")
# Their children are compilers, data loaders, checkpoints and checks, which lower nothing.
_TOOLING = ("passviz.", "torch._", "torch.utils.", "executorch.exir.", "executorch.backends.")


class Parent(NamedTuple):
    """What a child needs to know about the recording that it joins."""

    folder: str  # takes each child's trace
    request: str  # the JSON of the child's `Request`
    prefix: str  # the `sys.prefix` of the parent
    is_contained: bool  # the program must not reach the outside once a pass has been skipped
    applies_switches: bool = True


class Launcher:
    """Passes the recording on to the children of this process."""

    active: ClassVar[Launcher | None] = None

    def __init__(self, parent: Callable[[], Parent | None]) -> None:
        self._parent = parent
        self._patches = Patches()
        self._forking: Parent | None = None

    def __enter__(self) -> Launcher:
        Launcher.active, patches = self, self._patches
        patches.set(os, "system", partial(self._system, os.system))
        patches.set(os, "execv", partial(self._spawn, os.execv))
        for name in ("execve", "posix_spawn", "posix_spawnp"):
            patches.set(os, name, partial(self._spawn_with, getattr(os, name)))
        patches.after_import(
            "subprocess", lambda module: patches.intercept(module.Popen._execute_child, self._popen)
        )
        patches.after_import(
            "multiprocessing.util",
            lambda module: patches.intercept(module.spawnv_passfds, self._spawn),
        )
        return self

    def __exit__(self, *exception: object) -> None:
        if Launcher.active is self:
            Launcher.active = None
        self._patches.remove()

    def _parent_for(self, program: object, words: Sequence[Any] = ()) -> Parent | None:
        """Return what to tell a child, or None if it is not to be recorded."""
        if _is_tooling(sys._getframe(1)):
            return None
        try:
            parent = self._parent()
        except OSError:
            return None  # The recording notices at its end that it has no folder.
        name = os.path.basename(os.fsdecode(program)) if isinstance(program, _PATHS) else ""
        if parent and name.startswith("python") and _ignores_sitecustomize(words):
            with suppress(OSError), open(os.path.join(parent.folder, ISOLATED_PYTHON), "w"):
                pass
            return None
        # A shell could go on to upload a program that was built with a pass off, and only Python
        # processes can be told to hold back.
        if parent and parent.is_contained and not name.startswith(("python", "pytest")):
            return parent._replace(applies_switches=False)
        return parent

    def _popen(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        given = call.arguments
        command = given["args"]
        if not isinstance(command, _PATHS):
            command = given["args"] = list(command)
        words = [command] if isinstance(command, _PATHS) else command
        program = "sh" if given["shell"] else given["executable"] or next(iter(words), "")
        parent = self._parent_for(program, words)
        if given["env"] is not None:
            given["env"] = _extended(given["env"], parent)
        with _exported(parent if given["env"] is None else None):
            return original(*call.args, **call.kwargs)

    def _spawn(self, original: Any, /, path: Any, args: Any, *rest: Any, **named: Any) -> Any:
        """Start a program that inherits the environment."""
        is_tracker = any("resource_tracker" in os.fsdecode(word) for word in args)
        with _exported(None if is_tracker else self._parent_for(path, args)):
            return original(path, args, *rest, **named)

    def _spawn_with(self, original: Any, /, path: Any, argv: Any, env: Any, **named: Any) -> Any:
        """Start a program with the given environment."""
        own = os.environ if env is None else env
        return original(path, argv, _extended(own, self._parent_for(path, argv)), **named)

    def _system(self, original: Callable[[Any], int], command: Any) -> int:
        with _exported(self._parent_for("sh")):
            return original(command)


def _variables(parent: Parent, environment: Mapping[str, str]) -> dict[str, str]:
    paths = filter(None, (_STARTUP, environment.get("PYTHONPATH")))
    return {VARIABLE: json.dumps(parent._asdict()), "PYTHONPATH": os.pathsep.join(paths)}


def _extended(environment: Mapping[Any, Any], parent: Parent | None) -> Mapping[Any, Any]:
    own = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    return own | _variables(parent, own) if parent and VARIABLE not in own else environment


def _ignores_sitecustomize(words: Sequence[Any]) -> bool:
    """Return whether a Python command line has the option -I, -E or -S."""
    options = takewhile(lambda word: word.startswith("-"), map(os.fsdecode, words[1:]))
    return any(re.match(r"-[bBdOPqsuv]*[IES]", word) for word in options)


@contextmanager
def _exported(parent: Parent | None) -> Iterator[None]:
    """Set the variables for a child that inherits the environment. `os.putenv` leaves
    `os.environ` as it is, so the program does not see them."""
    variables = _variables(parent, os.environ) if parent else {}
    for name, value in variables.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        for name in variables:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)


def _is_tooling(frame: FrameType | None) -> bool:
    """Return whether the innermost caller outside the standard library is a framework's tooling."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        if not (is_standard or module.startswith(_HOOKS)):
            return module.startswith(_TOOLING)
        frame = frame.f_back
    return False


def start_in_new_interpreter(parent: Parent) -> None:
    """Begin to record once the child imports torch, which most children never do."""

    def start(torch: object) -> None:
        run = sys.modules.get("passviz.worker.run")
        if run and run.Run.active:  # The child has called `passviz.record` already.
            return
        from passviz.worker.children.child import ChildRecording

        launcher.__exit__()
        ChildRecording.start(parent)

    def end() -> None:
        if child := sys.modules.get("passviz.worker.children.child"):
            child.ChildRecording.end_current()

    launcher = Launcher(lambda: parent).__enter__()
    Patches().after_import("torch", start)
    atexit.register(end)  # It is registered first, so it runs after the program's own handlers.


def _before_fork() -> None:
    if launcher := Launcher.active:
        caller = sys._getframe().f_back
        # `subprocess` forks only to run another program, and `_popen` has seen to that.
        execs = caller is not None and caller.f_globals.get("__name__") == "subprocess"
        launcher._forking = None if execs else launcher._parent_for(sys.executable)


def _after_fork_in_child() -> None:
    launcher = Launcher.active
    # Without a run to inherit, this is a new interpreter that still waits for torch.
    if launcher and (parent := launcher._forking) and "passviz.worker.run" in sys.modules:
        from passviz.worker.children.child import ChildRecording

        ChildRecording.start(parent)


os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
