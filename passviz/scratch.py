"""Temporary folders that the viewer and its workers can both write to.

Everything else that a worker writes is private to it; see `passviz.isolation`.
"""

from __future__ import annotations

import tempfile

# Workers recognise these folders by name, so the suffix must be one that no user would choose.
SUFFIX = ".worker-scratch"


def scratch_folder(inside: str | None = None) -> tempfile.TemporaryDirectory[str]:
    """Make a scratch folder. A worker can write to those that existed when its run began."""
    return tempfile.TemporaryDirectory(SUFFIX, "passviz-", inside, ignore_cleanup_errors=True)
