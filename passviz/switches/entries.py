"""Parses and formats switches of the form `Name:on`, for `--switch` and for switch files."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping

from passviz.errors import InputError

ALL = "ALL"

_STATES = {"on": True, "true": True, "off": False, "false": False}
_QUOTES = "\"'“”‘’"
_ENTRY = re.compile(r"(.*)[:=](.*)", re.DOTALL)


def parse_option(texts: Iterable[str]) -> dict[str, bool]:
    """Parse `--switch` values such as `A:on;B:off`. The last mention of a name wins."""
    return {name: enabled for text in texts for name, enabled in parse_entries(text, "--switch")}


def parse_entries(text: str, where: str) -> Iterator[tuple[str, bool]]:
    return (parse_entry(key, value, where) for key, value in split_entries(text, where))


def split_entries(text: str, where: str) -> Iterator[tuple[str, str]]:
    """Yield each name and value as the user wrote it, without validating either."""
    for part in re.split("[;,]", text):
        if found := _ENTRY.fullmatch(part):
            yield found[1], found[2].strip()
        elif part.strip():
            raise InputError(
                f"{where}: {_shortened(part.strip())} is not a switch. Write Name:on or Name:off."
            )


def parse_entry(key: str, value: object, where: str) -> tuple[str, bool]:
    name = _bare(key)
    enabled = state_of(value)
    if not name:
        raise InputError(f"{where}: a switch has no name. Write Name:on or Name:off.")
    if re.search("[:=;]", name):
        raise InputError(
            f"{where}: {_shortened(name)} is not a pass name. Separate switches as in A:on;B:off."
        )
    if enabled is None:
        raise InputError(
            f"{where}: {_shortened(name)} is set to {_shortened(value)}. Set it to on or off."
        )
    stem, mark, run = name.partition("#")
    return (ALL if name.upper() == ALL else stem.rstrip() + mark + run.lstrip()), enabled


def state_of(value: object) -> bool | None:
    if isinstance(value, bool):
        return value
    return _STATES.get(_bare(value).lower()) if isinstance(value, str) else None


def state_text(enabled: bool) -> str:
    return "on" if enabled else "off"


def entry_text(key: str, enabled: bool) -> str:
    return f"{key}:{state_text(enabled)}"


def option_text(entries: Mapping[str, bool]) -> str:
    """Format switches as a value for `--switch`."""
    return ";".join(entry_text(key, enabled) for key, enabled in entries.items())


def _bare(text: str) -> str:
    return text.strip().strip(_QUOTES).strip()


def _shortened(value: object) -> str:
    return repr(value[:100]) if isinstance(value, str) else reprlib.repr(value)
