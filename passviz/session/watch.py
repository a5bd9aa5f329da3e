"""Notices when the files of a recipe are saved."""

from __future__ import annotations

from pathlib import Path

from passviz.session.recipes import pass_files
from passviz.trace import Recipe

_Stamp = tuple[int, int, int] | None


class FileWatch:
    def __init__(self, recipe: Recipe) -> None:
        switch_files = [Path(recipe.switch_file)] if recipe.switch_file else []
        self.files = pass_files(recipe) + switch_files
        self._seen = self._taken = self._stamps()

    def saved(self) -> bool:
        """True once the files have changed and then held still: editors save in several steps."""
        stamps, seen = self._stamps(), self._seen
        self._seen = stamps
        if stamps != seen or stamps == self._taken:
            return False
        self._taken = stamps
        return True

    def _stamps(self) -> list[_Stamp]:
        return [_stamp(file) for file in self.files]


def _stamp(file: Path) -> _Stamp:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
