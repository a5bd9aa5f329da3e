"""Runs the user's test, or a script, with no shell in between."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from passviz.errors import InputError
from passviz.files import tail
from passviz.session.trial_runner import TrialListener

_POLL_SECONDS = 0.02
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_PLACE = "{}"


class Exit(NamedTuple):
    """How an external command ended."""

    code: int | None  # None where it ran out of time; negative for a signal
    output: str  # its end

    def __str__(self) -> str:
        if self.code is None:
            return "does not finish in time"
        return f"exits with {self.code}" if self.code >= 0 else f"dies of signal {-self.code}"


def parse_test(command: str) -> list[str]:
    """The words of `--test`. A path with spaces in it needs no further quotes."""
    try:
        words = [command] if os.path.isfile(command) else shlex.split(command)
    except ValueError as error:
        raise InputError(f"--test {command}: {error}. Check its quotes.") from error
    if not words:
        raise InputError("--test is empty. Give a command, such as --test 'python check.py'.")
    if operator := next((word for word in words if word in _SHELL_WORDS), None):
        raise InputError(
            f"--test runs no shell, so {operator} means nothing to it. Put the commands in a "
            "script, which gets the .pte as $1."
        )
    named = os.path.expanduser(words[0])
    program = shutil.which(named) or shutil.which(os.path.abspath(named))
    if program is None and os.path.isfile(named):
        raise InputError(
            f"--test: {named} is not executable. Name its interpreter too, as in "
            "--test 'python check.py', or chmod +x it."
        )
    if program is None:
        raise InputError(f"--test: there is no program {named}. Check its name or path.")
    return [program, *words[1:]]


def given(words: Sequence[str], path: Path) -> list[str]:
    """The path goes where a word is or ends in `={}`, else last. It never becomes shell code."""
    places = [word == _PLACE or word.endswith(f"={_PLACE}") for word in words]
    if not any(places):
        return [*words, str(path)]
    pairs = zip(words, places, strict=True)
    return [f"{word.removesuffix(_PLACE)}{path}" if here else word for word, here in pairs]


def run_command(words: Sequence[str], watcher: TrialListener, seconds: float | None) -> Exit:
    began = time.monotonic()
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            raise InputError(
                f"Cannot run {words[0]}: {error.strerror}. A script needs a #! line."
            ) from error
        try:
            while process.poll() is None and not (seconds and time.monotonic() - began > seconds):
                watcher.waiting(None)
                time.sleep(_POLL_SECONDS)
        finally:
            if (code := process.poll()) is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return Exit(code, tail(log))
