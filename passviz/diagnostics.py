"""The two environment variables for debugging passviz itself: PASSVIZ_LOG and PASSVIZ_STRICT."""

from __future__ import annotations

import logging
import os

# This logger is outside logging's hierarchy, so a recorded program's handlers never see it.
log = logging.Logger("passviz", logging.DEBUG)
log.addHandler(logging.NullHandler())

if _path := os.environ.get("PASSVIZ_LOG"):
    # Workers inherit the variable, and a script may run in another folder.
    os.environ["PASSVIZ_LOG"] = os.path.abspath(_path)
    _handler = logging.FileHandler(_path, encoding="utf-8", errors="backslashreplace", delay=True)
    _handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(module)s: %(message)s"))
    log.addHandler(_handler)


def is_strict() -> bool:
    """Return whether a bug in the recorder or a monitor should raise instead of becoming a note."""
    return bool(os.environ.get("PASSVIZ_STRICT"))
