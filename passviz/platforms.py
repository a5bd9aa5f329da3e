"""The system features that passviz depends on: forks, sockets and memory figures."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def forks_safely() -> bool:
    """Return whether a process that has loaded torch may fork and continue without an exec.

    The system libraries of macOS do not survive that. PASSVIZ_NO_FORK=1 imitates it on any system.
    """
    return sys.platform == "linux" and not os.environ.get("PASSVIZ_NO_FORK")


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def _socket_address(path: str) -> Iterator[str]:
    """Yield an address for a Unix socket that fits the limit of about 100 bytes."""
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
    """Return a process's proportional share of anonymous memory, and all that it maps, in bytes.

    The shares of several processes add up to the memory that they hold together.
    """
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:  # the process has exited
        return 0, 0
    sizes = {name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", rollup)}
    return sizes.get("Pss_Anon", sizes.get("Pss", 0)), sizes.get("Anonymous", 0)
