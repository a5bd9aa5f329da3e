"""Decides whether a pass runs.

`--switch` overrides the switch file. Within each, `Name#K` overrides `Name`, which overrides `ALL`.
A pass that nothing mentions is on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal, NamedTuple

from passviz.errors import InputError, nearest
from passviz.switches.entries import ALL, entry_text, option_text


class Decision(NamedTuple):
    """Whether one run of a pass is on, and the rule that decided it."""

    enabled: bool
    rule: Literal["option", "file", "all", "default", "required", "program"]
    reason: str


@dataclass(frozen=True)
class Switches:
    """The switches from a file and from `--switch`. Their keys are `Name`, `Name#K` or `ALL`."""

    file: Mapping[str, bool] = field(default_factory=dict)
    option: Mapping[str, bool] = field(default_factory=dict)
    file_name: str | None = None
    option_name: str = field(default="--switch", kw_only=True)

    def __bool__(self) -> bool:
        return bool(self.file or self.option)

    def decide(self, name: str, run: int, required: bool) -> Decision:
        """Decide whether a run of a pass is on. `run` counts from 1 over the whole lowering."""
        kept_on: Decision | None = None
        sources: tuple[tuple[Literal["option", "file"], Mapping[str, bool], str], ...] = (
            ("option", self.option, self.option_name),
            ("file", self.file, self._file_label),
        )
        for rule, entries, where in sources:
            for key in (f"{name}#{run}", name):
                # ALL:off leaves a required pass on, but an entry with its name can still turn it
                # off.
                if key in entries and not (kept_on and entries[key]):
                    enabled = entries[key]
                    return Decision(enabled, rule, f"{entry_text(key, enabled)} in {where}")
            if ALL in entries and kept_on is None:
                reason = f"{entry_text(ALL, entries[ALL])} in {where}"
                if entries[ALL] or not required:
                    return Decision(entries[ALL], "all", reason)
                kept_on = Decision(True, "required", f"required, so left on by {reason}")
        return kept_on or Decision(True, "default", "on by default")

    def describe(self) -> str:
        """Describe the switches and where they come from, or return "" if there are none."""
        sources = ((self.option, self.option_name), (self.file, self._file_label))
        return ", and ".join(
            f"{option_text(entries)} in {where}" for entries, where in sources if entries
        )

    def unknown(self, runs_by_name: Mapping[str, int]) -> dict[str, list[str]]:
        """Return the entries that match no pass run, each with the closest known names.

        `runs_by_name` gives the number of times that each pass ran.
        """
        unknown = {}
        for key in {**self.file, **self.option}:
            if key == ALL or key in runs_by_name:
                continue
            name, _, number = key.rpartition("#")
            if name not in runs_by_name:
                unknown[key] = nearest(name or key, [*runs_by_name, ALL])
            elif number not in map(str, range(1, runs_by_name[name] + 1)):
                unknown[key] = [name, f"{name}#{runs_by_name[name]}"]
        return unknown

    def merged(self) -> dict[str, bool]:
        """Return entries for a single file that has the same effect as both sources together."""
        kept = dict(self.file)
        if ALL in self.option:
            kept = {key: on for key, on in kept.items() if not on and not self.option[ALL]}
        overruled = {key for key in kept if key.rpartition("#")[0] in self.option}
        return {key: on for key, on in kept.items() if key not in overruled} | dict(self.option)

    @property
    def _file_label(self) -> str:
        return PurePath(self.file_name).name if self.file_name else "the switch file"


def unknown_text(key: str, near: Sequence[str]) -> str:
    hint = f" Did you mean {', '.join(near)}?" if near else ""
    return f"The switch {key} matches no pass that this lowering reached.{hint}"


def reject_unknown(unknown: Mapping[str, Sequence[str]]) -> None:
    """Raise InputError for the entries that `Switches.unknown` returned, if there are any."""
    if unknown:
        lines = [unknown_text(key, near) for key, near in unknown.items()]
        advice = "Correct or remove it." if len(lines) == 1 else "Correct or remove them."
        raise InputError("\n".join(lines) + f" {advice} `passviz switches` lists the names.")
