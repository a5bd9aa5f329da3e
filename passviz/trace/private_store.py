"""Keeps the private part of each saved trace on the machine that recorded it.

A saved trace holds only a random key. With that key, this machine can put back the paths and
arguments that are needed to record again.
"""

from __future__ import annotations

import dataclasses
import re
import secrets
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs
from msgspec.structs import replace

from passviz.trace.recipe import Recipe
from passviz.trace.trace import Trace


class PrivatePart(msgspec.Struct, frozen=True):
    """What is taken out of a trace when it is saved, as far as a re-run needs it."""

    recipe: Recipe
    source_paths: dict[str, str]  # by label


def keep(part: PrivatePart) -> str:
    """Store the part, and return its key. If it cannot be stored, the trace cannot be re-run."""
    key = secrets.token_hex(16)
    with suppress(OSError):
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        (_folder() / f"{key}.json").write_bytes(msgspec.json.encode(part))
    return key


def look_up(key: str | None) -> PrivatePart | None:
    # The key comes from a file that anyone may have written, so it must not name another path.
    if key and re.fullmatch(r"[0-9a-f]{32}", key):
        with suppress(OSError, msgspec.MsgspecError):
            return msgspec.json.decode((_folder() / f"{key}.json").read_bytes(), type=PrivatePart)
    return None


def restored(trace: Trace) -> Trace:
    """Return the trace with its private part, if that is on this machine."""
    part = look_up(trace.recipe.private_key)
    if part is None:
        return trace
    sources = {
        label: replace(source, path=part.source_paths.get(label, source.path))
        for label, source in trace.sources.items()
    }
    return dataclasses.replace(trace, recipe=part.recipe, sources=sources)


def _folder() -> Path:
    return platformdirs.user_state_path("passviz") / "recipes"
