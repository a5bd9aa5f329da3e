"""Parses the value of --pass, which the viewing side validates and a worker loads."""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import NamedTuple

from passviz.errors import InputError

_PLACEMENT = re.compile(r"(.+)@(before|after):([^/\\]+)", re.DOTALL)
_NAMED = re.compile(r"(.+):\s*(\w+(?:\.\w+)*)\s*", re.DOTALL)


class PassOption(NamedTuple):
    """A parsed --pass value."""

    place: str  # a file or a module
    name: str
    where: str | None = None  # "before" or "after" the anchor
    anchor: str = ""

    def __str__(self) -> str:
        return f"{self.place}:{self.name}" + (f"@{self.where}:{self.anchor}" if self.where else "")


def parse_pass(value: str) -> PassOption:
    placed = _PLACEMENT.fullmatch(value.strip())
    named = _NAMED.fullmatch(placed[1] if placed else value.strip())
    if named is None or re.search(r":\w+@\w*$", named[1]):
        raise InputError(
            f"--pass {value} names no pass. Write FILE.py:Name or module:Name, "
            "then @before:PASS or @after:PASS if it is to run inside the pipeline."
        )
    option = PassOption(named[1], named[2])
    return option._replace(where=placed[2], anchor=placed[3].strip()) if placed else option


def is_file(place: str) -> bool:
    """Return whether a --pass or --import value names a file rather than a module."""
    return place.lower().endswith(".py") or PurePath(place).name != place
