"""Totals what a finished program costs: its files, its memory, and the ops left on the CPU."""

from __future__ import annotations

from collections import Counter

from passviz.pte.program import Program
from passviz.pte.vela import read_vela
from passviz.tools.accuracy.result import Price


def price_of(program: Program) -> Price:
    """Return what a program needs from a device, if each method is loaded with its own arenas."""
    methods = program.methods
    calls = [call for each in methods for call in each.instructions]
    blobs = (read_vela(d, program.named_data) for each in methods for d in each.delegates)
    # An Ethos-U's partitions run one at a time, and take turns in its scratch memory.
    scratch = max((blob.scratch_bytes for blob in blobs if blob), default=0)
    return Price(
        sum(file.size for file in program.files),
        sum(size for each in methods for size in each.arenas.values()) + scratch,
        dict(Counter(call.name.partition(".")[0] for call in calls if call.kind == "KernelCall")),
        sum(call.kind == "DelegateCall" for call in calls),
    )
