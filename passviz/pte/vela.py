"""Reads what an Ethos-U partition needs in memory from the blob that Vela compiled."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from passviz.pte.program import Delegate, Span

_BLOCK_HEADER = struct.Struct("<16sIB11x")  # the name, the length, and whether it is external
_ALIGNMENT = 16
_FIRST_BLOCK = b"vela_bin_stream"


@dataclass(frozen=True)
class VelaBlob:
    """What one compiled partition needs. Vela reports the scratch memory and the weights."""

    target: str  # such as "ethos-u55-128"
    system_config: str
    memory_mode: str  # such as "Shared_Sram"
    scratch_bytes: int  # for the partition's inputs, outputs and intermediate tensors
    weights: Span | None  # None if they are in a .ptd that is missing
    commands: Span | None
    keys: tuple[str, ...]  # of the blocks that are stored as named data
    outputs: int


def read_vela(delegate: Delegate, named_data: Mapping[str, Span]) -> VelaBlob | None:
    """Return a delegate's contents, or None if it is not for an Ethos-U."""
    blob, at = delegate.blob, 0
    if blob.size < _BLOCK_HEADER.size or blob.part(0, len(_FIRST_BLOCK)).read() != _FIRST_BLOCK:
        return None
    blocks: dict[bytes, Span | None] = {}
    keys = []
    while at < blob.size:
        name, size, is_external = _BLOCK_HEADER.unpack(blob.part(at, _BLOCK_HEADER.size).read())
        data = blob.part(at + _BLOCK_HEADER.size, size)
        if is_external:
            keys.append(bytes(data.read()).decode(errors="replace"))
        blocks[name.rstrip(b"\0")] = named_data.get(keys[-1]) if is_external else data
        at += _BLOCK_HEADER.size + size + -size % _ALIGNMENT

    def first_number(name: bytes) -> int:
        return int.from_bytes(block.read()[:4], "little") if (block := blocks.get(name)) else 0

    flags = dict(re.findall(r"--([\w-]+)[= ]([^\s-]\S*)", delegate.specs.get("compile_flags", "")))
    # Early releases stored the scratch memory itself, as zeros.
    zeros = blocks.get(b"scratch_data")
    return VelaBlob(
        flags.get("accelerator-config", "ethos-u"),
        flags.get("system-config", ""),
        flags.get("memory-mode", ""),
        zeros.size if zeros else first_number(b"scratch_size"),
        blocks.get(b"weight_data"),
        blocks.get(b"cmd_data"),
        tuple(keys),
        first_number(b"outputs"),
    )
