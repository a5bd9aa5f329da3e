"""Turns the trace that a worker wrote into a file that is safe to keep and to share.

A saved trace has no absolute paths and no values of script arguments. It also lacks the previews
that later steps have replaced.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.files import write_whole
from passviz.trace import private_store, records
from passviz.trace.checksums import checksum_holds, has_checksum, with_checksum, without_checksum
from passviz.trace.finding import Finding
from passviz.trace.privacy import Redactor, public_recipe
from passviz.trace.recipe import Recipe

_PREVIEW, _SOURCE = b'{"t":"preview",', b'{"t":"source",'
_STEPS = (b'{"t":"open",', b'{"t":"close",', b'{"t":"leaf",')
_DAMAGED = b'{"t":"damaged"}\n'  # it has no checksum, so the copy is damaged where the original is


def save_copy(source: Path, path: Path) -> None:
    try:
        trace_file = source.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    write_whole(path, shareable(trace_file))


def shareable(trace_file: bytes) -> bytes:
    """Return the bytes of a trace as it is saved, and store its private part on this machine."""
    trace_file = without_void_previews(trace_file)
    written = list(
        filter(None, map(bytes.strip, trace_file.removeprefix(codecs.BOM_UTF8).splitlines()))
    )
    header = msgspec.json.decode(written[0], type=records.Header)
    if header.recipe.private_key:
        return trace_file
    has_checksums = has_checksum(written[0])
    numbered = enumerate(written, 1)
    sound = takewhile(lambda each: _is_sound(*each, has_checksums), numbered)
    _, *lines = (without_checksum(line) for _, line in sound)
    is_damaged = len(lines) + 1 < len(written) - (not trace_file.endswith(b"\n"))

    embedded = (line for line in lines if line.startswith(_SOURCE))
    sources = (msgspec.json.decode(line, type=records.NewSource).source for line in embedded)
    paths = {source.label: source.path for source in sources}
    key = private_store.keep(private_store.PrivatePart(header.recipe, paths))
    public = replace(header, recipe=replace(public_recipe(header.recipe), private_key=key))
    lines = [msgspec.json.encode(public), *map(_redactor(header.recipe, trace_file).line, lines)]
    if has_checksums:
        lines = [with_checksum(line, number)[:-1] for number, line in enumerate(lines, 1)]
    return b"\n".join(lines) + b"\n" + _DAMAGED * is_damaged


def without_void_previews(trace_file: bytes) -> bytes:
    """Drop the previews that later steps replaced. New checksums must not hide damage, so a
    damaged trace is returned as it is."""
    if _PREVIEW not in trace_file:
        return trace_file
    lines = trace_file.splitlines()
    if not all(checksum_holds(line, number) for number, line in enumerate(lines, 1)):
        return trace_file
    last = max((i for i, line in enumerate(lines) if line.startswith(_STEPS)), default=0)
    kept = (line for i, line in enumerate(lines) if i > last or not line.startswith(_PREVIEW))
    return b"".join(with_checksum(without_checksum(line), n) for n, line in enumerate(kept, 1))


def with_findings(trace_file: bytes, findings: Iterable[Finding]) -> bytes:
    """Return a trace that was just saved, with more findings ahead of its last line."""
    *lines, end = trace_file.splitlines(keepends=True)
    recipe = msgspec.json.decode(lines[0], type=records.Header).recipe
    private = private_store.look_up(recipe.private_key)
    redactor = _redactor(private.recipe if private else recipe, trace_file)
    added = [redactor.line(msgspec.json.encode(records.NewFinding(each))) for each in findings]
    for line in (*added, without_checksum(end.rstrip())):
        lines.append(with_checksum(line, len(lines) + 1))
    return b"".join(lines)


def _is_sound(number: int, line: bytes, has_checksums: bool) -> bool:
    if has_checksums:
        return checksum_holds(line, number)
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


def _redactor(recipe: Recipe, trace_file: bytes) -> Redactor:
    def is_public(value: str) -> bool:
        """An argument such as `decode` or `bfloat16` names something that the trace shows."""
        fields = (b"name", b"dtype", b"module", b"pattern")
        return any(b'"%b":%b' % (each, msgspec.json.encode(value)) in trace_file for each in fields)

    return Redactor.of(recipe, is_public)
