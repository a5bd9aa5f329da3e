"""Totals what a method's Ethos-U partitions need, and says in which memory Vela puts each part."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from passviz.tools.size.result import NpuMemory

# These are the names in the vela.ini that comes with Vela. Other names tell nothing.
_SCRATCH_MEMORIES = {"Shared_Sram|Sram_Only": "SRAM", r"Dedicated_Sram(_\d+KB)?": "DRAM"}
_WEIGHT_MEMORIES = {
    r"Ethos_U85_SYS_DRAM_\w+|Ethos_U65_(Mid_End|High_End|Client_Server)": "DRAM",
    r"Ethos_U85_SYS_Flash_\w+|Ethos_U\d5_\w*Embedded": "flash",
}


@dataclass(frozen=True)
class NpuUse:
    """What one method needs on an Ethos-U. Its partitions take turns in the scratch memory."""

    method: str
    target: str
    memory_mode: str
    partitions: int
    scratch_bytes: int
    scratch_memory: str  # "SRAM", "DRAM", or empty if it is not known
    cache_bytes: int | None  # of SRAM; 0 if the memory mode has no cache, and None if unknown
    weight_bytes: int
    weight_memory: str
    command_bytes: int

    @property
    def bytes(self) -> int:
        """The memory that the NPU writes to."""
        return self.scratch_bytes + (self.cache_bytes or 0)


def npu_uses(partitions: Iterable[NpuMemory]) -> Iterator[NpuUse]:
    by_method: dict[str, list[NpuMemory]] = {}
    for each in partitions:
        by_method.setdefault(each.method, []).append(each)
    for method, own in by_method.items():
        mode = own[0].memory_mode
        scratch = _memory(_SCRATCH_MEMORIES, mode)
        weights = (
            "flash" if mode == "Sram_Only" else _memory(_WEIGHT_MEMORIES, own[0].system_config)
        )
        caches = [each.cache_bytes for each in own if each.cache_bytes is not None]
        yield NpuUse(
            method,
            own[0].target,
            mode,
            len(own),
            max(each.scratch_bytes for each in own),
            scratch,
            0 if scratch == "SRAM" else max(caches, default=None),
            sum(each.weight_bytes for each in own),
            weights if scratch else "",
            sum(each.command_bytes for each in own),
        )


def _memory(memories: dict[str, str], name: str) -> str:
    return next((memory for known, memory in memories.items() if re.fullmatch(known, name)), "")
