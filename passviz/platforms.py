"""What the operating system lets passviz do."""

from __future__ import annotations

import os
import sys


def forks_safely() -> bool:
    """Whether a process that has loaded torch may fork and go on without an exec.

    The system libraries of macOS do not survive that. PASSVIZ_NO_FORK=1 makes any system the same.
    """
    return sys.platform == "linux" and not os.environ.get("PASSVIZ_NO_FORK")
