"""What the operating system lets passviz do."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def forks_safely() -> bool:
    """Whether a process that has loaded torch may fork and go on without an exec.

    The system libraries of macOS do not survive that. PASSVIZ_NO_FORK=1 makes any system the same.
    """
    return sys.platform == "linux" and not os.environ.get("PASSVIZ_NO_FORK")


@contextmanager
def _socket_address(path: str) -> Iterator[str]:
    """A way to name a Unix socket within the hundred or so bytes that its address may have."""
    if sys.platform != "linux":
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def listening_socket(path: str) -> socket.socket:
    with _socket_address(path) as address:
        return socket.create_server(address, family=socket.AF_UNIX)


def connect(connection: socket.socket, path: str) -> None:
    with _socket_address(path) as address:
        connection.connect(address)


def anonymous_memory(pid: int) -> tuple[int, int]:
    """In bytes: its share of the pages that no file backs, and all of those that it maps.

    The shares of several processes add up to what they hold together.
    """
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:  # it has gone
        return 0, 0
    sizes = {name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", rollup)}
    return sizes.get("Pss_Anon", sizes.get("Pss", 0)), sizes.get("Anonymous", 0)
