"""Waiting on other processes."""

import time
from pathlib import Path


def wait_until(condition, recording=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        if recording:
            recording.poll()
        time.sleep(0.02)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True
