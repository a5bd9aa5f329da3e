"""Decides whether a command may write an output file, before the command does its work.

An output may replace an earlier output of the same kind. Any other file belongs to the user, and
is replaced only under --force.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from passviz.errors import InputError
from passviz.files import check_writable

_HEAD_BYTES = 4096


class ForeignFile(InputError):
    """An output would replace a file that is not an earlier output of the same kind."""


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that passviz writes, and how to recognise an existing one."""

    name: str  # with its article, as in "a passviz trace"
    recognises: Callable[[Path], bool]

    @classmethod
    def starting_with(cls, name: str, pattern: bytes) -> OutputKind:
        """Return the kind of the files whose first 4 KiB match a regular expression."""

        def recognises(path: Path) -> bool:
            with path.open("rb") as file:
                return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL) is not None

        return cls(name, recognises)


TRACE = OutputKind.starting_with("a passviz trace", rb'(\xef\xbb\xbf)?\{"passviz":')
PROGRAM = OutputKind.starting_with("an ExecuTorch program", rb"....ET\d\d")
FUSION_RESULT = OutputKind.starting_with("a fusion result", rb'\{\s*"session_and_graph_id_0_1"')


def check_output(
    path: Path, kind: OutputKind, *inputs: str | Path | None, force: bool = False
) -> None:
    """Raise InputError unless `path` can be written, and holds nothing or an output of this kind.

    `force` allows any existing file to be replaced, except one of the command's `inputs`.
    """
    check_writable(path, *inputs)
    if force or not path.is_file() or path.stat().st_size == 0:
        return
    if not (os.access(path, os.R_OK) and kind.recognises(path)):
        raise ForeignFile(
            f"{path} already exists and is not {kind.name}, so it was left alone. Choose another "
            "name, or add --force to replace it."
        )
