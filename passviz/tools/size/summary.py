"""Collects what a trace says about the sizes of its programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from passviz.analysis.pass_runs import owning_step
from passviz.analysis.select import failure
from passviz.pte.opening import missing_keys
from passviz.pte.program import Program
from passviz.tools.size.layout import file_layout
from passviz.tools.size.memory import ArenaUse, arena_use
from passviz.tools.size.nodes import NodeIndex
from passviz.tools.size.npu import NpuUse, npu_uses
from passviz.tools.size.parts import (
    Duplicate,
    FilePart,
    WidenedWeight,
    duplicates,
    named_parts,
    widened_weights,
)
from passviz.tools.size.result import ProgramLayout
from passviz.trace import Outcome, Recipe, Step, Trace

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
    npu: tuple[NpuUse, ...]

    @property
    def groups(self) -> list[list[FilePart]]:
        """The parts by kind and dtype, the largest group first."""
        groups: dict[object, list[FilePart]] = {}
        for part in self.parts:
            form = part.form and (part.form.dtype, part.form.role, part.form.holds_int4)
            groups.setdefault((part.kind, form), []).append(part)
        return sorted(groups.values(), key=lambda group: -sum(part.bytes for part in group))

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
    is_from_file: bool = False
    missing_data: int = 0  # how many constants are in a .ptd that was not found

    @property
    def data_bytes(self) -> int:
        return sum(program.bytes - program.files[""] for program in self.programs)


def summarize(trace: Trace) -> SizeSummary:
    return _summary(trace, trace.results(ProgramLayout))


def summarize_file(program: Program, method: str | None) -> tuple[Trace, SizeSummary]:
    """Return the size summary of a .pte, with an empty trace for the code that formats it."""
    trace = Trace(Recipe(), (), {}, (), {}, (), (), Outcome("done"), focus=method)
    summary = _summary(trace, [file_layout(program)])
    return trace, replace(summary, is_from_file=True, missing_data=len(missing_keys(program)))


def _summary(trace: Trace, layouts: Sequence[ProgramLayout]) -> SizeSummary:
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
        tuple(npu_uses(each for each in layout.npu if index.trace.focus in (None, each.method))),
    )
