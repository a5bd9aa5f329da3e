"""Switch files in the two forms of CANN's fusion_switch.cfg: JSON, and `Name:off` lines."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from passviz.errors import InputError
from passviz.files import write_whole
from passviz.switches.entries import parse_entries, parse_entry, split_entries, state_of, state_text

MAX_FILE_BYTES = 1 << 20

_NAMES_SHOWN = 5
_SWITCH, _GRAPH_FUSION = "Switch", "GraphFusion"
_SPELLINGS = {name.lower(): name for name in (_SWITCH, _GRAPH_FUSION)}
# A `#` that touches a name, or that a run's number and a colon follow, is that of Name#K.
_COMMENT = re.compile(r"^\s*;.*|(?:^|\s)(?://|#(?!\s*\d+\s*[:=])).*")


@dataclass(frozen=True)
class SwitchFile:
    """What a switch file holds."""

    entries: dict[str, bool] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)  # the JSON, without the entries
    notes: tuple[str, ...] = ()  # for the user to read


def read_switch_file(path: str | os.PathLike[str]) -> SwitchFile:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the switch file {path}: {error.strerror}.") from error
    return parse_switch_file(data, str(path))


def parse_switch_file(data: bytes, name: str) -> SwitchFile:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB, a switch file's limit.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save the switch file as UTF-8.") from error
    lines = text.splitlines()
    statements = [_COMMENT.sub("", line) for line in lines]
    if any("{" in line for line in statements):
        # Text pasted from a web page brings no-break spaces, which JSON does not skip.
        return _parse_json("\n".join(lines).replace("\xa0", " "), name)
    entries = _distinct(_line_entries(statements, name))
    written = (pair for line in statements for pair in split_entries(line, name))
    notes = _read_otherwise(written, name) if entries else (f"{name} holds no switches.",)
    return SwitchFile(entries, notes=notes)


def write_switch_file(
    path: Path, entries: Mapping[str, bool], based_on: SwitchFile | None = None
) -> None:
    """Keeps the other sections of the file that it replaces, and adds those of `based_on`."""
    kept = sections_kept(path)
    base = based_on.others if based_on else {}
    sections = {
        _GRAPH_FUSION: {key: state_text(enabled) for key, enabled in entries.items()},
        **base.get(_SWITCH, {}),
        **kept.get(_SWITCH, {}),
    }
    document = {_SWITCH: None, **base, **kept} | {_SWITCH: sections}
    write_whole(path, json.dumps(document, indent=4).encode() + b"\n")


def sections_kept(path: Path) -> dict[str, Any]:
    """What writing to `path` would keep. Raises if it holds anything but a switch file."""
    try:
        return read_switch_file(path).others if path.is_file() else {}
    except InputError as error:
        raise InputError(f"Not writing over {path}, which is no switch file. {error}") from None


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
        raise InputError(f"{name} nests too deep, or holds a huge number. Trim it.") from error
    sections = _section(_section(document, "the file", name).get(_SWITCH, {}), _SWITCH, name)
    named = _section(sections.pop(_GRAPH_FUSION, {}), _GRAPH_FUSION, name)
    entries = _distinct((name, parse_entry(key, value, name)) for key, value in named.items())
    idle = [key for key, value in (*sections.items(), *document.items()) if value not in ({}, [])]
    idle = [key for key in idle if key != _SWITCH]
    note = f"{name}: only Switch.GraphFusion switches passes here. No effect: {', '.join(idle)}."
    notes = (*([note] if idle else []), *_read_otherwise(named.items(), name))
    return SwitchFile(entries, document, notes)


def _read_otherwise(written: Iterable[tuple[str, object]], name: str) -> tuple[str, ...]:
    """CANN takes any value but `on` for off, so one file can mean two things."""
    odd = [
        f"{key.strip()} ({json.dumps(value)})"
        for key, value in written
        if state_of(value) and value != "on"
    ]
    listed = ", ".join(odd[:_NAMES_SHOWN]) + (", …" if odd[_NAMES_SHOWN:] else "")
    note = f'{name}: on here, but off in CANN, which takes only "on" for on: {listed}. Write on.'
    return (note,) if odd else ()


def _section(value: object, title: str, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(
            f"{name}: {title} must be a JSON object, "
            'as in {"Switch": {"GraphFusion": {"SomePass": "off"}}}.'
        )
    return value


def _merged(pairs: Iterable[tuple[str, Any]], name: str) -> dict[str, Any]:
    """One JSON object. Left to itself, json would keep only the last of a repeated key."""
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
