"""The two environment variables for work on passviz itself: a debug log, and strictness."""

from __future__ import annotations

import logging
import os

# It stands outside logging's tree, so a recorded program's handlers never hear from it.
log = logging.Logger("passviz", logging.DEBUG)
log.addHandler(logging.NullHandler())

if _path := os.environ.get("PASSVIZ_LOG"):
    # Workers inherit the variable, and a script may run in another folder.
    os.environ["PASSVIZ_LOG"] = os.path.abspath(_path)
    _handler = logging.FileHandler(_path, encoding="utf-8", errors="backslashreplace", delay=True)
    _handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(module)s: %(message)s"))
    log.addHandler(_handler)


def is_strict() -> bool:
    """Whether a fault in the recorder or in a monitor raises, where users get a note."""
    return bool(os.environ.get("PASSVIZ_STRICT"))
