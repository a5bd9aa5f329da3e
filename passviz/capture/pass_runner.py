"""Defines what the hooks that find passes need from whoever runs or skips those passes.

That is `pass_steps` in a recording, and `passviz.apply` when switches are applied without one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from passviz.capture.pass_code import PassCode
from passviz.capture.pass_objects import has_class_hook, unmodified, unwrapped_pass

# This makes the result of a skipped pass. It is None for a pass that cannot be skipped.
Skip = Callable[[], Any] | None


class PassFacts(NamedTuple):
    """What a hook knows about a pass that the pass's own object does not tell."""

    name: str
    required: bool = False
    code: PassCode | None = None  # if given, the pass's loops are not probed
    notes: tuple[str, ...] = ()
    users: bool | None = None  # whether the user wrote it, if its subject cannot tell
    is_function: bool = False  # it is a pass only because its code may edit a graph
    detected: bool = False  # it was noticed while it ran, and is followed by its line events


class PassRunner(ABC):
    """Runs or skips each pass that a hook finds."""

    @abstractmethod
    def run(
        self,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Skip,
        facts: PassFacts | None = None,
    ) -> Any:
        """Run or skip a pass. `subject` is the pass as its author wrote it, `given` its input."""

    @property
    @abstractmethod
    def is_idle(self) -> bool:
        """Whether no pass is running."""

    @property
    @abstractmethod
    def takes_helpers(self) -> bool:
        """Whether a graph-editing function that is called now is only part of the running pass."""

    def call(self, runnable: Any, given: Any, legacy: bool = False) -> Any:
        """Run an entry of a manager's list. A `legacy` manager expects a graph, not a
        PassResult."""
        subject = unwrapped_pass(runnable)
        if has_class_hook(subject):
            return runnable(given)
        skipped = given if legacy else unmodified(given)
        return self.run(subject, given, lambda: runnable(given), lambda: skipped)
