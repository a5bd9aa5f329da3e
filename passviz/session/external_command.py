"""Runs the user's --test command, or a generated script, without a shell."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from passviz.errors import InputError
from passviz.files import tail
from passviz.session.trial_runner import POLL_SECONDS, TrialListener

_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_PLACEHOLDER = "{}"


class Exit(NamedTuple):
    """How an external command ended."""

    code: int | None  # None if it timed out, and negative if a signal killed it
    output: str  # the end of what it printed

    def __str__(self) -> str:
        if self.code is None:
            return "does not finish in time"
        return f"exits with {self.code}" if self.code >= 0 else f"is killed by signal {-self.code}"


def parse_test(command: str) -> list[str]:
    """Split the value of `--test` into words. A path with spaces needs no extra quotes."""
    try:
        words = [command] if os.path.isfile(command) else shlex.split(command)
    except ValueError as error:
        raise InputError(f"--test {command}: {error}. Check its quotes.") from error
    if not words:
        raise InputError("--test is empty. Give a command, such as --test 'python check.py'.")
    if operator := next((word for word in words if word in _SHELL_WORDS), None):
        raise InputError(
            f"--test does not use a shell, so {operator} would not work. Put the commands in a "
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


def with_path(words: Sequence[str], path: Path) -> list[str]:
    """Put the path in place of each `{}` or `--flag={}` in a command, or else at its end."""
    places = [word == _PLACEHOLDER or word.endswith(f"={_PLACEHOLDER}") for word in words]
    if not any(places):
        return [*words, str(path)]
    pairs = zip(words, places, strict=True)
    return [f"{word.removesuffix(_PLACEHOLDER)}{path}" if here else word for word, here in pairs]


def run_command(
    words: Sequence[str],
    watcher: TrialListener,
    seconds: float | None,
    directory: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> Exit:
    """Run a command, and kill it and its children after `seconds` or on Ctrl-C."""
    began = time.monotonic()
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                cwd=directory,
                env=environment,
            )
        except OSError as error:
            raise InputError(
                f"Cannot run {words[0]}: {error.strerror}. A script needs a #! line."
            ) from error
        try:
            while process.poll() is None and not (seconds and time.monotonic() - began > seconds):
                watcher.waiting(None)
                time.sleep(POLL_SECONDS)
        finally:
            if (code := process.poll()) is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return Exit(code, tail(log))
