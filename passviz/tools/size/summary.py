"""Collects what a trace says about the sizes of its programs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from passviz.analysis.pass_runs import owning_step
from passviz.analysis.select import failure
from passviz.tools.size.memory import ArenaUse, arena_use
from passviz.tools.size.nodes import NodeIndex
from passviz.tools.size.parts import (
    Duplicate,
    FilePart,
    WidenedWeight,
    duplicates,
    named_parts,
    widened_weights,
)
from passviz.tools.size.result import ProgramLayout
from passviz.trace import Step, Trace

# Why a trace has no program to report on.
Absence = Literal["not-recorded", "compiled", "no-program", "method-not-in-program"]


@dataclass(frozen=True)
class ProgramSize:
    """One .pte with its .ptd files, and the memory that its methods need."""

    number: int  # from 1, in the order in which they were made
    methods: tuple[str, ...]
    parts: tuple[FilePart, ...]  # the largest first
    duplicates: tuple[Duplicate, ...]
    widened: tuple[WidenedWeight, ...]
    arenas: tuple[ArenaUse, ...]

    @property
    def files(self) -> dict[str, int]:
        """The size of each file. The .pte comes first, under an empty name."""
        sizes = {"": 0}
        for part in self.parts:
            sizes[part.file] = sizes.get(part.file, 0) + part.bytes
        return sizes

    @property
    def bytes(self) -> int:
        return sum(part.bytes for part in self.parts)


@dataclass(frozen=True)
class SizeSummary:
    """Everything that `size` reports for one trace."""

    programs: tuple[ProgramSize, ...]
    status: Literal["done", "failed", "stopped", "unfinished"]
    failed_in: Step | None
    absence: Absence | None
    # The total of the .pte files, known even for a trace without a layout.
    program_bytes: int | None

    @property
    def data_bytes(self) -> int:
        return sum(program.bytes - program.files[""] for program in self.programs)


def summarize(trace: Trace) -> SizeSummary:
    layouts = trace.results(ProgramLayout)
    chosen = [
        (n, each) for n, each in enumerate(layouts, 1) if trace.focus in (None, *each.methods)
    ]
    index = NodeIndex(trace) if chosen else None
    programs = tuple(_program_size(index, *each) for each in chosen if index)
    total = trace.outcome.program_size if trace.outcome else None
    absence: Absence | None = None
    if layouts:
        total = sum(program.files[""] for program in programs) or None
        absence = None if programs else "method-not-in-program"
    elif total is not None:
        absence = "not-recorded"
    else:
        absence = "compiled" if _is_of_torch_compile(trace) else "no-program"
    failed = failure(trace)
    status = trace.outcome.status if trace.outcome else "unfinished"
    return SizeSummary(programs, status, failed and owning_step(trace, failed), absence, total)


def _is_of_torch_compile(trace: Trace) -> bool:
    return trace.recipe.backend == "inductor" or any(info.role for info in trace.graphs.values())


def _program_size(index: NodeIndex, number: int, layout: ProgramLayout) -> ProgramSize:
    parts = named_parts(index, layout)
    arenas = (arena for arena in layout.arenas if index.trace.focus in (None, arena.method))
    return ProgramSize(
        number,
        tuple(dict.fromkeys(arena.method for arena in layout.arenas)),
        tuple(sorted(parts, key=lambda part: -part.bytes)),
        tuple(duplicates(index, layout, parts)),
        tuple(widened_weights(index, parts)),
        tuple(arena_use(index, arena, layout.methods.get(arena.method)) for arena in arenas),
    )
