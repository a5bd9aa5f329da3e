"""Copies a trace file for keeping, without the previews that later steps have made void."""

from __future__ import annotations

from pathlib import Path

from passviz.files import replacing
from passviz.trace.checksums import checksum_holds, with_checksum, without_checksum

_PREVIEW = b'{"t":"preview",'
_STEPS = (b'{"t":"open",', b'{"t":"close",', b'{"t":"leaf",')


def save_copy(source: Path, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(without_void_previews(source.read_bytes()))


def without_void_previews(trace_file: bytes) -> bytes:
    """A file that is not whole stays as it is, since new checksums would hide its damage."""
    if _PREVIEW not in trace_file:
        return trace_file
    lines = trace_file.splitlines()
    if not all(checksum_holds(line, number) for number, line in enumerate(lines, 1)):
        return trace_file
    last = max((i for i, line in enumerate(lines) if line.startswith(_STEPS)), default=0)
    kept = (line for i, line in enumerate(lines) if i > last or not line.startswith(_PREVIEW))
    return b"".join(with_checksum(without_checksum(line), n) for n, line in enumerate(kept, 1))
