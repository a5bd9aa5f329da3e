"""The real program, on a terminal of its own."""

import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager, suppress


@contextmanager
def in_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    program = "from passviz.cli import main; main()"
    process = subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = bytearray()

    def shows(text):
        with suppress(OSError):
            while select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 1 << 16))
        return text in shown

    shows.forget = shown.clear
    try:
        yield process, ours, shows
    finally:
        process.kill()
        process.wait()
        with suppress(OSError):
            os.close(ours)
