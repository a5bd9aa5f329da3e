"""Holds the switches that a program sets for itself with `passviz.apply_switches`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import ClassVar

from passviz.errors import InputError
from passviz.switches.rules import Decision, Switches


class ProgramSwitches:
    """The switches of one `apply_switches` block, and the passes that they have met so far.

    `hooks` patches the frameworks to consult them. A recorder patches the same functions, so while
    one is running it does the consulting, and `hooks` is left out.
    """

    # Both kinds of patches apply to the whole process.
    active: ClassVar[ProgramSwitches | None] = None
    recording: ClassVar[bool] = False

    def __init__(
        self, switches: Switches, hooks: Callable[[ProgramSwitches], AbstractContextManager[None]]
    ) -> None:
        self.switches = switches
        self.runs: Counter[str] = Counter()  # a pattern's runs are not numbered, so it counts as 0
        self.unswitchable: set[str] = set()  # passes that ran although a switch names them as off
        self._hooks = hooks
        self._installed = ExitStack()

    def decide_pass(self, name: str, required: bool, switchable: bool) -> Decision:
        """Count one run of a pass, and decide it."""
        self.runs[name] += 1
        decision = self.switches.decide(name, self.runs[name], required)
        if not (decision.enabled or switchable or decision.rule == "all"):
            self.unswitchable.add(name)
        return decision

    def decide_pattern(self, name: str) -> Decision:
        self.runs.setdefault(name, 0)
        return self.switches.decide(name, 0, True)  # `ALL` applies only to passes

    @contextmanager
    def in_force(self) -> Iterator[None]:
        if ProgramSwitches.active:
            raise InputError(
                "Another apply_switches block is open in this process. Put all the switches in one."
            )
        ProgramSwitches.active = self
        try:
            with self._installed:
                if not ProgramSwitches.recording:
                    self._installed.enter_context(self._hooks(self))
                yield
        finally:
            ProgramSwitches.active = None

    @contextmanager
    def unhooked(self) -> Iterator[None]:
        """Remove the hooks for the length of a recording that starts inside the block."""
        self._installed.close()
        try:
            yield
        finally:
            if ProgramSwitches.active is self:
                self._installed.enter_context(self._hooks(self))
