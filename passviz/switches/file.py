"""Reads and writes switch files in the formats of CANN's fusion_switch.cfg.

Both JSON and `Name:off` lines can be read. Files are always written as JSON.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from passviz.errors import InputError
from passviz.files import write_whole
from passviz.outputs import OutputKind, check_output
from passviz.switches.entries import parse_entries, parse_entry, split_entries, state_of, state_text

MAX_FILE_BYTES = 1 << 20

_NAMES_SHOWN = 5
_SWITCH, _GRAPH_FUSION = "Switch", "GraphFusion"
_SPELLINGS = {name.lower(): name for name in (_SWITCH, _GRAPH_FUSION)}
# A `#` is part of Name#K, not a comment, if it touches a name or is followed by a number and a
# colon.
_COMMENT = re.compile(r"^\s*;.*|(?:^|\s)(?://|#(?!\s*\d+\s*[:=])).*")


@dataclass(frozen=True)
class SwitchFile:
    """The contents of a switch file."""

    entries: dict[str, bool] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)  # the rest of the JSON, kept for saving
    notes: tuple[str, ...] = ()  # warnings to show the user


def read_switch_file(path: str | os.PathLike[str]) -> SwitchFile:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the switch file {path}: {error.strerror}.") from error
    return parse_switch_file(data, str(path))


def parse_switch_file(data: bytes, name: str) -> SwitchFile:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB, the limit for a switch file.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save the switch file as UTF-8.") from error
    lines = text.splitlines()
    statements = [_COMMENT.sub("", line) for line in lines]
    if any("{" in line for line in statements):
        # Text pasted from a web page can contain no-break spaces, which are not JSON whitespace.
        return _parse_json("\n".join(lines).replace("\xa0", " "), name)
    entries = _distinct(_line_entries(statements, name))
    written = (pair for line in statements for pair in split_entries(line, name))
    notes = _cann_warnings(written, name) if entries else (f"{name} holds no switches.",)
    return SwitchFile(entries, notes=notes)


def write_switch_file(
    path: Path, entries: Mapping[str, bool], based_on: SwitchFile | None = None, force: bool = False
) -> None:
    """Write a switch file, keeping the other sections of the file it replaces and of `based_on`."""
    check_output(path, SWITCH_FILE, force=force)
    kept = _other_sections(path)
    base = based_on.others if based_on else {}
    sections = {
        _GRAPH_FUSION: {key: state_text(enabled) for key, enabled in entries.items()},
        **base.get(_SWITCH, {}),
        **kept.get(_SWITCH, {}),
    }
    document = {_SWITCH: None, **base, **kept} | {_SWITCH: sections}
    write_whole(path, json.dumps(document, indent=4).encode() + b"\n")


def _other_sections(path: Path) -> dict[str, Any]:
    """Return the JSON around the entries of a switch file, or {} for any other file."""
    with suppress(InputError):
        document = read_switch_file(path).others if path.is_file() else {}
        if _SWITCH in document:
            return document
    return {}


# The `Name:off` format does not count. Rewriting it as JSON would lose its comments, and other
# files, such as YAML, can look just like it.
SWITCH_FILE = OutputKind("a JSON switch file", lambda path: bool(_other_sections(path)))


def _line_entries(lines: list[str], name: str) -> Iterator[tuple[str, tuple[str, bool]]]:
    for number, line in enumerate(lines, start=1):
        where = f"{name}, line {number}"
        yield from ((where, entry) for entry in parse_entries(line, where))


def _parse_json(text: str, name: str) -> SwitchFile:
    try:
        document = json.loads(text, object_pairs_hook=partial(_merged, name=name))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}, column {error.colno}: broken JSON ({error.msg}). "
            "JSON takes straight double quotes, no comments and no comma after the last item."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name} is nested too deeply or contains a huge number.") from error
    sections = _section(_section(document, "the file", name).get(_SWITCH, {}), _SWITCH, name)
    named = _section(sections.pop(_GRAPH_FUSION, {}), _GRAPH_FUSION, name)
    entries = _distinct((name, parse_entry(key, value, name)) for key, value in named.items())
    others = (*sections.items(), *document.items())
    ignored = [key for key, value in others if key != _SWITCH and value not in ({}, [])]
    note = f"{name}: passviz reads only Switch.GraphFusion, and ignores: {', '.join(ignored)}."
    notes = (*([note] if ignored else []), *_cann_warnings(named.items(), name))
    return SwitchFile(entries, document, notes)


def _cann_warnings(written: Iterable[tuple[str, object]], name: str) -> tuple[str, ...]:
    """Warn about values such as `true` or `ON`, which passviz reads as on but CANN reads as off."""
    ambiguous = [
        f"{key.strip()} ({json.dumps(value)})"
        for key, value in written
        if state_of(value) and value != "on"
    ]
    listed = ", ".join(ambiguous[:_NAMES_SHOWN]) + (", …" if ambiguous[_NAMES_SHOWN:] else "")
    note = f'{name}: passviz reads {listed} as on, but CANN as off. Write exactly "on".'
    return (note,) if ambiguous else ()


def _section(value: object, title: str, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(
            f"{name}: {title} must be a JSON object, "
            'as in {"Switch": {"GraphFusion": {"SomePass": "off"}}}.'
        )
    return value


def _merged(pairs: Iterable[tuple[str, Any]], name: str) -> dict[str, Any]:
    """Build a JSON object, merging repeated keys. By default `json` would keep only the last."""
    merged: dict[str, Any] = {}
    for key, value in pairs:
        key = _SPELLINGS.get(key.strip().lower(), key)
        earlier = merged.setdefault(key, value)
        if earlier is value:
            continue
        if isinstance(earlier, dict) and isinstance(value, dict):
            merged[key] = _merged([*earlier.items(), *value.items()], name)
        elif earlier != value and (state_of(value) is None or state_of(value) != state_of(earlier)):
            raise _conflict(name, key)
    return merged


def _distinct(placed: Iterable[tuple[str, tuple[str, bool]]]) -> dict[str, bool]:
    entries: dict[str, bool] = {}
    for where, (key, enabled) in placed:
        if entries.setdefault(key, enabled) != enabled:
            raise _conflict(where, key)
    return entries


def _conflict(where: str, key: str) -> InputError:
    return InputError(f"{where}: {key!r} is given twice, with different values. Keep one.")
