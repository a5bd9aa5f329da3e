"""What a run can ask of its private view of the files, whichever mechanism provides it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path

from passviz.isolation.snapshot import Snapshot


class View(ABC):
    """One run's private view of the file system."""

    changes: Path  # the folder that holds everything private to this run
    refusal_codes: tuple[int, ...]  # the errno values of a write that could not be made private
    limit: str  # says which writes cannot be made private on this system, and why

    @abstractmethod
    def resume(self, snapshot: Snapshot, scratch: Path) -> None:
        """In a fork of a checkpoint, start a new view that holds the snapshot's changes.

        Raises OSError if that is not possible now.
        """

    def park(self) -> None:  # noqa: B027 (most views hold nothing that a checkpoint must release)
        """In a checkpoint, release what belongs to the run that it was forked from."""

    def private_path(self, path: str) -> str:
        """Return the path at which this run can change the file at a real, absolute path."""
        return path

    def real_path(self, path: str) -> str:
        """Return the path by which the user knows a file of this view."""
        return path

    def copied_paths(self) -> list[str]:
        """Return the real files and folders whose later changes this view does not show."""
        return []

    def refused_paths(self) -> list[str]:
        """Return the paths that this run was not allowed to change, as far as they are known."""
        return []

    def disconnect(self) -> bool:
        """Cut this run off from the network and from devices. Return whether that is possible."""
        return False
