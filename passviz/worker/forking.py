"""Makes it safe to fork a process that runs torch."""

from __future__ import annotations

import fcntl
import gc
import os
import random
import stat
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from passviz.worker.link import THREAD_NAME


def do_without_threads(torch: ModuleType) -> None:
    # A process that has used torch's thread pool hangs after a fork. Runs that are never forked
    # do without it too, so that all of them give the same numbers.
    torch.set_num_threads(1)
    # Dynamo makes a progress bar, even where it shows none. That would start a thread, and take a
    # lock that all forks share.
    with suppress(ImportError):
        from tqdm import tqdm  # type: ignore[import-untyped]

        tqdm.monitor_interval = 0
        tqdm.set_lock(threading.RLock())


def why_not_forkable() -> str:
    """Return why forking is unsafe now, or an empty string.

    Other threads do not survive a fork, and any lock that they held stays locked.
    """
    threads = [thread for thread in threading.enumerate() if thread.name != THREAD_NAME]
    if threads != [threading.main_thread()]:
        return "it has other threads running"
    return "" if sys.modules["torch"].get_num_threads() == 1 else "it uses torch's threads"


def shared_descriptors() -> dict[int, str]:
    """Return the open files, pipes and sockets whose state two forks would share."""
    found = {}
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            descriptor = int(link.name)
            mode, flags = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL)
            is_log = stat.S_ISREG(mode) and flags & os.O_APPEND
            if not (is_log or stat.S_ISCHR(mode) or stat.S_ISDIR(mode)):
                found[descriptor] = os.readlink(link)
    return found


def appended_files() -> dict[int, str]:
    """Return the paths of the logs that the script has open, by descriptor."""
    found = {}
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            descriptor, path = int(link.name), os.readlink(link)
            is_log = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND and os.path.isfile(path)
            if is_log and descriptor > 2:
                found[descriptor] = path
    return found


def reopen(logs: dict[int, str]) -> None:
    """In a resumed run, point the script's logs at this run's own copies of them."""
    for descriptor, path in logs.items():
        with suppress(OSError):
            own = os.open(
                path,
                fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_RDWR | os.O_WRONLY | os.O_APPEND),
            )
            os.dup2(own, descriptor, os.get_inheritable(descriptor))
            os.close(own)


def fork() -> int:
    """Fork into a new session, in which the child draws the same random numbers as its parent."""
    # Collecting garbage writes to every object, which would unshare their pages.
    gc.freeze()
    state = random.getstate()
    pid = os.fork()
    if pid == 0:
        os.setsid()
        random.setstate(state)
        # torch remakes its thread pool at the first use after a fork, without a lock. Left to
        # autograd's threads, which start together, that can abort the process.
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(torch.get_num_threads())
    return pid


def reseed() -> None:
    """Seed the random generators anew, or all forks of a checkpoint would draw the same numbers."""
    random.seed()
    import_module("numpy.random").seed()
    import_module("torch").seed()
