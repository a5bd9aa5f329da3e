"""What the viewing side asks of a worker."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from passviz.protocol.experiments import Errand, Skip
from passviz.protocol.stop import Stop
from passviz.protocol.why import Question
from passviz.switches import Switches
from passviz.trace import Recipe

INTERRUPTED = "It was interrupted."


class Numerics(Struct, frozen=True, omit_defaults=True):
    """How to compare values. A tolerance of None goes by dtype."""

    inputs: str | None = None  # a file of inputs, to use instead of the model's examples
    atol: float | None = None
    rtol: float | None = None
    narrow: bool = True  # trace a wrong program to a delegate and an op, which lowers again


class Request(Struct, frozen=True, omit_defaults=True):
    recipe: Recipe
    program: str | None = None  # where to save the .pte
    timeout: float | None = None  # seconds of lowering, after which it is stopped
    check: bool = False  # check each step's graph, meta["val"] and conditions while recording
    numerics: Numerics | None = None  # also run the graphs and the finished program
    why: Question | None = None  # answer it in a note, and stop there
    stop: Stop | None = None  # enter the debugger there
    terminal: str | None = None  # the socket at which a debugger can borrow the user's terminal
    skip: Skip | None = None
    afresh: bool = False  # it shares no checkpoint in mid-lowering with another run
    errand: Errand | None = None  # done instead of the lowering

    @property
    def is_one_off(self) -> bool:
        """No later run will want to resume in the middle of it."""
        return any((self.why, self.stop, self.terminal, self.skip, self.afresh, self.errand))

    def without(self, names: Iterable[str]) -> Request:
        """With these passes switched off as well."""
        switches = self.recipe.option_switches | dict.fromkeys(names, False)
        return replace(self, recipe=replace(self.recipe, option_switches=switches))

    def why_stopped(self, seconds: float) -> str:
        """The message of a lowering that was interrupted after so long."""
        if self.timeout is not None and seconds >= self.timeout:
            return f"It ran for longer than --timeout, {self.timeout:g} s."
        return INTERRUPTED


def switches_of(recipe: Recipe) -> Switches:
    return Switches(recipe.file_switches, recipe.option_switches, recipe.switch_file)
