"""Keeps a worker's side effects from the outside world, and recognises the failures this causes.

Files are kept private by the worker's view. Once a pass has been skipped, the run is a trial whose
program must not be uploaded or flashed, so it is also cut off from the network and from devices.
"""

from __future__ import annotations

import errno
import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

from passviz.capture.patches import Patches
from passviz.capture.tracebacks import causes
from passviz.files import tail
from passviz.isolation import View
from passviz.ownership import is_installed, is_users_file

_PROCESS_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"})
_NETWORK_EVENTS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})
_EVENTS = _PROCESS_EVENTS | _NETWORK_EVENTS | {"socket.getaddrinfo", "open"}
_BOARDS = ("/dev/tty.", "/dev/ttyA", "/dev/ttyS", "/dev/ttyU", "/dev/cu.", "/dev/serial/")
# The programs that these start, such as a C++ compiler or flatc, are part of the lowering.
_LOWERING_CODE = ("torch.", "torchao.", "executorch.exir.", "passviz.tools.", "passviz.interpret.")
_SHOWN_PATHS = 3

_FOR_REAL = "`passviz run` lets it do that for real."


class Containment:
    """One worker's view of the files, and whether it may still reach the outside."""

    active: ClassVar[Containment | None] = None  # None under `passviz run` and `passviz.record`

    def __init__(self, view: View | None, output: Callable[[], Path]) -> None:
        """`view` is None in a child process that has started a new interpreter."""
        Containment.active = self
        self._view = view
        self.is_trial = False
        self._output = output
        self._is_due: Callable[[], bool] | None = None  # None until the guards are installed
        self._on_contact: Callable[[], None] = lambda: None
        self._blocked = ""  # what the trial was first kept from doing
        self._threads_cut_off = threading.local()

    @property
    def view(self) -> View:
        assert self._view
        return self._view

    def begin_trial(self, on_contact: Callable[[], None]) -> None:
        """Cut the run off. `on_contact` may end the run whenever the script reaches outside."""
        if not self.is_trial:
            self.is_trial = True
            self._disconnect()
            self.guard(lambda: True, on_contact)

    def guard(self, is_due: Callable[[], bool], on_contact: Callable[[], None]) -> None:
        """Begin the trial at the first contact with the outside at which `is_due` returns True."""
        is_installed_already = self._is_due is not None
        self._is_due, self._on_contact = is_due, on_contact
        if is_installed_already:
            return
        sys.addaudithook(self._audit)
        # No audit event covers a connection that is already open, such as an HTTP session's.
        patches = Patches()
        self._guard_sending(patches, socket.socket, "send", "sendall", "sendfile")
        patches.after_import("ssl", lambda ssl: self._guard_sending(patches, ssl.SSLSocket, "send"))

    def why_stopped(self, error: BaseException) -> str:
        """Return why passviz made the run fail, or an empty string if the failure is its own."""
        if self._view is None:
            return ""
        chain = list(causes(error))
        in_child = any(isinstance(each, subprocess.CalledProcessError) for each in chain)
        # A test runner or a child process reports its errors in the output, not in an exception.
        is_indirect = in_child or isinstance(error, SystemExit)
        said = "".join(traceback.format_exception(error))
        said += "".join(str(getattr(each, "stderr", "")) for each in chain)
        if is_indirect:
            with self._output().open("rb") as output:
                said += tail(output)
        refused = self.view.refused_paths()
        codes = self.view.refusal_codes
        if (in_child and refused) or any(os.strerror(code) in said for code in codes):
            named = (getattr(each, "filename", None) for each in chain)
            path = refused[-1] if refused else next(filter(None, named), "a file")
            return f"It was not allowed to change {path}. {self.view.limit} {_FOR_REAL}"
        if self._blocked or (self.is_trial and in_child):
            deed = self._blocked or "start a program that needs the network or a device"
            return (
                f"A pass is switched off, so the script was not allowed to {deed}: that could "
                f"ship the altered program. {_FOR_REAL}"
            )
        return ""

    def notes(self) -> list[str]:
        """Return what the user should know about refusals that the script survived."""
        notes = []
        if self._view and (refused := self.view.refused_paths()):
            paths = ", ".join(refused[:_SHOWN_PATHS]) + " and more" * (len(refused) > _SHOWN_PATHS)
            notes.append(f"The script was not allowed to change {paths}. {self.view.limit}")
        if self._blocked:
            notes.append(
                f"A pass is switched off, so the script was not allowed to {self._blocked}."
            )
        return notes

    def _is_cut_off(self) -> bool:
        if not self.is_trial and self._is_due and self._is_due():
            self.begin_trial(self._on_contact)
        return self.is_trial

    def _disconnect(self) -> bool:
        """Cut off the calling thread and its children. Return whether the kernel enforces that."""
        own = vars(self._threads_cut_off)
        if "done" not in own:
            own["done"] = self._view is not None and self._view.disconnect()
        return bool(own["done"])

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and not str(arguments[0]).startswith(_BOARDS)):
            return
        if not self._is_cut_off():
            return
        if event in _PROCESS_EVENTS:
            if not _is_for_the_lowering(sys._getframe(1)):
                self._on_contact()
                if not self._disconnect():
                    self._block("start another program")
        elif event == "open":
            self._block(f"open {arguments[0]}")
        elif event not in _NETWORK_EVENTS or arguments[0].family != socket.AF_UNIX:
            self._block("use the network")

    def _guard_sending(self, patches: Patches, kind: type, *names: str) -> None:
        def guarded(send: Callable[..., Any]) -> Callable[..., Any]:
            def sending(connection: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
                if connection.family != socket.AF_UNIX and self._is_cut_off():
                    self._block("use the network")
                return send(connection, *args, **kwargs)

            return sending

        for name in names:
            patches.set(kind, name, guarded(getattr(kind, name)))

    def _block(self, deed: str) -> None:
        self._on_contact()
        self._blocked = self._blocked or deed
        raise OSError(
            errno.EACCES, f"with a pass switched off, passviz does not let a script {deed}"
        )


def _is_for_the_lowering(frame: FrameType | None) -> bool:
    """Return whether a framework, or a library that is being imported, is starting a process."""
    while frame:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if module == "__main__" or is_users_file(module, code.co_filename):
            return False
        is_import = code.co_name == "<module>" and is_installed(code.co_filename)
        if is_import or module.startswith(_LOWERING_CODE):
            return True
        frame = frame.f_back
    return False
