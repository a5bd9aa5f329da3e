"""Totals what a finished program costs: its files, its memory, and the ops left on the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from passviz.pte.program import Program
from passviz.pte.vela import read_vela


@dataclass(frozen=True)
class ProgramCost:
    """What a program needs from a device. Its methods are taken to be loaded together."""

    file_bytes: int  # the .pte and its .ptd files
    arena_bytes: int
    # An Ethos-U's scratch memory, which is SRAM except in Vela's Dedicated_Sram modes. Partitions
    # run one at a time, so this is the largest that any of them needs.
    npu_scratch_bytes: int
    cpu_calls: Mapping[str, int]  # kernel calls by operator, such as "aten::addmm"
    delegate_calls: int

    @property
    def memory_bytes(self) -> int:
        return self.arena_bytes + self.npu_scratch_bytes


def program_cost(program: Program, method: str | None = None) -> ProgramCost:
    """Return the cost of all methods, or of one. The files always count in full."""
    methods = [each for each in program.methods if method in (None, each.name)]
    calls = [call for each in methods for call in each.instructions]
    blobs = (read_vela(d, program.named_data) for each in methods for d in each.delegates)
    return ProgramCost(
        sum(file.size for file in program.files),
        sum(size for each in methods for size in each.arenas.values()),
        max((blob.scratch_bytes for blob in blobs if blob), default=0),
        Counter(call.name.partition(".")[0] for call in calls if call.kind == "KernelCall"),
        sum(call.kind == "DelegateCall" for call in calls),
    )
