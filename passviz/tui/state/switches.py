"""Tracks the switches that the user sets in the TUI, which act like `--switch`."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import switches_of
from passviz.switches import ALL, Decision
from passviz.trace import Recipe, Step


class SwitchState:
    """The current switches, with an undo history."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._earlier: list[dict[str, bool]] = []

    def decide(self, run: Step) -> Decision:
        decision = switches_of(self.recipe).decide(run.name, run.run, run.required)
        if run.rule == "program" and decision.enabled and decision.rule not in ("option", "file"):
            return Decision(False, "program", run.skip_reason or "")
        return decision

    def toggled(self, runs: Sequence[Step]) -> dict[str, bool]:
        """Return the switches with all runs of a pass turned off, or on if any is off now."""
        name = runs[0].name
        others = {
            key: on
            for key, on in self.recipe.option_switches.items()
            if name not in (key, key.rpartition("#")[0])
        }
        return self._setting(others, name, runs)

    def run_toggled(self, run: Step) -> dict[str, bool]:
        key = f"{run.name}#{run.run}"
        others = {k: on for k, on in self.recipe.option_switches.items() if k != key}
        return self._setting(others, key, [run])

    def all_on(self) -> dict[str, bool]:
        return {} if all(self.recipe.file_switches.values()) else {ALL: True}

    def all_off(self) -> dict[str, bool]:
        return {ALL: False}

    def only(self, run: Step) -> dict[str, bool]:
        return {ALL: False, run.name: True}

    def set(self, switches: dict[str, bool]) -> None:
        if switches != self.recipe.option_switches:
            self._earlier.append(self.recipe.option_switches)
            self.recipe = replace(self.recipe, option_switches=switches)

    def undo(self) -> None:
        if not self._earlier:
            raise InputError("There is no switch to undo.")
        self.recipe = replace(self.recipe, option_switches=self._earlier.pop())

    def _setting(self, others: dict[str, bool], key: str, runs: Sequence[Step]) -> dict[str, bool]:
        runs = [run for run in runs if run.switchable]
        if not runs:
            raise InputError(f"{key} cannot be switched: the lowering calls it directly.")
        wanted = not all(self.decide(run).enabled for run in runs)
        # Add no entry if none is needed, so that toggling twice restores the original recipe.
        without = SwitchState(replace(self.recipe, option_switches=others))
        if all(without.decide(run).enabled == wanted for run in runs):
            return others
        return others | {key: wanted}
