"""Records a child process into a trace of its own, and ends that trace however the child exits."""

from __future__ import annotations

import os
import signal
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO, ClassVar, NoReturn

import msgspec
from msgspec.structs import replace

from passviz.capture.observer import LiveGraph, Observer
from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.switches import Switches
from passviz.worker.children.launching import Parent
from passviz.worker.containment import Containment
from passviz.worker.run import Run
from passviz.worker.target import Target

_NO_SWITCHES = (
    "Switches were not applied in a process that was started through a shell or another program. "
    "Start Python directly, or use `passviz run`."
)


class ChildRecording(Observer):
    """The recording of this process, as a child of the recorded program."""

    _current: ClassVar[ChildRecording | None] = None

    @classmethod
    def start(cls, parent: Parent) -> None:
        """Begin to record. In a fork, the recording that was inherited is dropped first."""
        inherited = Run.active
        if cls._current:
            cls._current._patches.remove()
        if inherited:
            inherited.abandon()
        try:
            cls._current = child = cls(parent)
        except OSError:
            log.exception("a child cannot write its trace")  # Its parent has ended, most likely.
            return
        if inherited:  # The script's own code still asks its first target for this.
            inherited.target.look_for_functions = lambda: child._run.target.look_for_functions()

    @classmethod
    def end_current(cls) -> None:
        child = cls._current
        if child and Run.active is child._run and os.getpid() == child._pid:
            child._is_ending = True
            child._patches.remove()
            with suppress(InputError):  # `--inputs` may be meant for another process's model.
                child._run.end(None)
            child._is_ending = False
        cls._current = None
        if child and child._is_terminated:
            signal.raise_signal(signal.SIGTERM)

    def __init__(self, parent: Parent) -> None:
        request = msgspec.json.decode(parent.request, type=Request)
        recipe = request.recipe
        ignores = not parent.applies_switches and Switches(
            recipe.file_switches, recipe.option_switches
        )
        self._note = _NO_SWITCHES if ignores else ""
        if ignores:
            request = replace(request, recipe=replace(recipe, file_switches={}, option_switches={}))
        if parent.is_contained and not Containment.active:
            Containment(None, lambda: Path(os.devnull))
        self._pid = os.getpid()
        self._is_ending = self._is_terminated = False
        self._patches = Patches()
        number, file = _new_trace(Path(parent.folder))
        self._run = Run(request, file, Target(), parent=parent, child_number=number)
        self._run.begin([self])
        self._exit = os._exit
        self._patches.set(os, "_exit", self._end_and_exit)  # `multiprocessing` exits this way.

    def graph_appears(self, graph: LiveGraph) -> None:
        if self._note and self._run.recorder:
            self._run.recorder.note(self._note)
        # A `multiprocessing.Pool` ends its idle workers with SIGTERM.
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._end_and_terminate)

    def _end_and_exit(self, status: int) -> NoReturn:
        try:
            self._end_if_idle()
        finally:
            self._exit(status)

    def _end_and_terminate(self, number: int, frame: object) -> None:
        # A pool terminates workers that are already exiting, which must not cut their traces short.
        if self._is_ending:
            self._is_terminated = True
            return
        try:
            self._end_if_idle()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _end_if_idle(self) -> None:
        """A trace that ends inside a step stays cut short, which is how the parent can tell."""
        if not self._run.is_in_step():
            ChildRecording.end_current()


def _new_trace(folder: Path) -> tuple[int, BinaryIO]:
    """Create the next free file. Its number keeps this child's ids apart from all others."""
    for number in count(1):
        with suppress(FileExistsError):
            return number, open(folder / f"{number}.passviz", "xb")
    raise AssertionError("unreachable")
