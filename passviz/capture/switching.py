"""Counts each pass's runs, and applies the switches to the next run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from passviz.capture.frameworks import passes_required_after
from passviz.capture.required import is_required
from passviz.switches import Decision, Switches
from passviz.switches.program import ProgramSwitches
from passviz.trace import Step


class SwitchDecision(NamedTuple):
    """Whether one run of a pass is on or off, and by which rule."""

    name: str
    run: int  # the K of Name#K
    required: bool
    switchable: bool
    decision: Decision

    @property
    def skips(self) -> bool:
        return self.switchable and not self.decision.enabled

    def step(self, graph: int, at: str | None, notes: tuple[str, ...]) -> Step:
        decision = self.decision
        return Step(
            "pass",
            self.name,
            graph,
            at=at,
            notes=notes,
            skip_reason=decision.reason if self.skips else None,
            rule=decision.rule if self.skips or decision.enabled else "required",
            required=self.required or not self.switchable,
            switchable=self.switchable,
        )


class PassSwitcher:
    def __init__(self, switches: Switches) -> None:
        self.switches = switches
        self.runs: Counter[str] = Counter()

    def next_run(self, name: str) -> int:
        return self.runs[name] + 1

    def on(
        self, name: str, subject: Any, switchable: bool, required: bool = False, module: Any = None
    ) -> SwitchDecision:
        """Count one run of a pass and decide it. `required` is set if its hook knows it to be
        required."""
        run = self.runs[name] = self.next_run(name)
        required = required or is_required(name, subject, module)
        decision = self.switches.decide(name, run, required)
        if program := ProgramSwitches.active:
            decision = _combined(decision, program.decide_pass(name, required, switchable))
        return SwitchDecision(name, run, required, switchable, decision)

    def on_pattern(self, name: str) -> Decision:
        """Decide a named pattern. `ALL` applies only to passes, so it is treated as required."""
        decision = self.switches.decide(name, 0, True)
        program = ProgramSwitches.active
        return _combined(decision, program.decide_pattern(name)) if program else decision

    def warnings(self, switch: SwitchDecision, subject: Any) -> Iterator[str]:
        name, decision = switch.name, switch.decision
        if switch.skips:
            if switch.required:
                yield f"{name} is switched off, although lowerings may need it."
            return
        needed = passes_required_after(subject)
        for other in sorted(each.__name__ for each in needed if self._will_be_off(each)):
            yield f"{other} is switched off, although {name} requires it to run afterwards."
        if not decision.enabled and decision.rule != "all":
            yield f"{name} cannot be switched off: passviz cannot tell what it would return."

    def _will_be_off(self, kind: type) -> bool:
        name = kind.__name__
        return not self.switches.decide(name, self.next_run(name), is_required(name, kind)).enabled


def _combined(recordings: Decision, programs: Decision) -> Decision:
    """Apply the program's own `apply_switches`, unless the recording's switches name the pass."""
    if programs.enabled or recordings.rule in ("option", "file") or not recordings.enabled:
        return recordings
    return programs._replace(rule="program")
