"""Reads what an Ethos-U partition needs in memory from the blob that Vela compiled."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from passviz.pte.program import Delegate, Span

_BLOCK_HEADER = struct.Struct("<16sIB11x")  # the name, the length, and whether it is external
_ALIGNMENT = 16


@dataclass(frozen=True)
class VelaBlob:
    """The blocks of one compiled partition."""

    target: str  # such as "ethos-u55-128"
    memory_mode: str  # such as "Shared_Sram"
    scratch_bytes: int  # for the partition's inputs, outputs and intermediate tensors
    # The blocks by name. One that is stored as named data is given by its key.
    blocks: Mapping[str, Span | str]


def read_vela(delegate: Delegate) -> VelaBlob | None:
    """Return a delegate's contents, or None if it is not for an Ethos-U."""
    blob = delegate.blob
    if delegate.backend != "EthosUBackend":
        return None
    blocks: dict[str, Span | str] = {}
    at = 0
    while at < blob.size:
        name, size, is_external = _BLOCK_HEADER.unpack(blob.part(at, _BLOCK_HEADER.size).read())
        data = blob.part(at + _BLOCK_HEADER.size, size)
        key = name.rstrip(b"\0").decode(errors="replace")
        blocks[key] = bytes(data.read()).decode(errors="replace") if is_external else data
        at += _BLOCK_HEADER.size + size + -size % _ALIGNMENT
    scratch = blocks.get("scratch_size")
    if not isinstance(scratch, Span):
        return None
    flags = dict(re.findall(r"--([\w-]+)[= ]([^\s-]\S*)", delegate.specs.get("compile_flags", "")))
    target, mode = flags.get("accelerator-config", "ethos-u"), flags.get("memory-mode", "")
    return VelaBlob(target, mode, int.from_bytes(scratch.read(), "little"), blocks)
