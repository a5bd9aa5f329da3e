"""Notices when the files of a recipe are saved."""

from __future__ import annotations

from pathlib import Path

from passviz.session.recipes import pass_files, script_files
from passviz.trace import Recipe, Trace

_Stamp = tuple[int, int, int] | None


class FileWatch:
    """Polls the pass files, the script and the switch file of a recipe for changes."""

    def __init__(self, recipe: Recipe) -> None:
        others = [Path(path) for path in (recipe.switch_file, recipe.calibration) if path]
        self.files = pass_files(recipe) + script_files(recipe) + others
        self._seen = self._taken = self._stamps()

    def include(self, trace: Trace | None) -> None:
        """Also watch the user's modules that a script turned out to load."""
        loaded = trace.outcome.user_files if trace and trace.outcome else ()
        new = [Path(path) for path in loaded if Path(path) not in self.files]
        stamps = list(map(_stamp, new))
        self.files += new
        self._seen, self._taken = self._seen + stamps, self._taken + stamps

    def saved(self) -> bool:
        """Return True once the files have changed and then settled, since editors save in steps."""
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
