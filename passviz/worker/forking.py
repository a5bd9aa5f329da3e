"""What it takes for a process that runs torch to fork safely."""

from __future__ import annotations

import gc
import os
import random
import threading
from contextlib import suppress

import numpy
import torch

from passviz.worker.link import THREAD_NAME


def do_without_threads() -> None:
    # A process that has used torch's thread pool hangs after a fork. Runs that are never forked
    # do without it too, so that all of them give the same numbers.
    torch.set_num_threads(1)
    # Dynamo makes a progress bar, even where it shows none. That would start a thread, and take a
    # lock that all forks share.
    with suppress(ImportError):
        from tqdm import tqdm  # type: ignore[import-untyped]

        tqdm.monitor_interval = 0
        tqdm.set_lock(threading.RLock())


def can_fork() -> bool:
    """Other threads do not survive a fork, and whatever they had locked stays locked."""
    threads = [thread for thread in threading.enumerate() if thread.name != THREAD_NAME]
    return threads == [threading.current_thread()] and torch.get_num_threads() == 1


def fork() -> int:
    """The child leads a process group of its own, and draws the random numbers its parent will."""
    # Collecting garbage writes to every object, which would unshare their pages.
    gc.freeze()
    state = random.getstate()
    pid = os.fork()
    if pid == 0:
        os.setsid()
        random.setstate(state)
    return pid


def reseed() -> None:
    """Forks of one warm worker would all roll the same dice, as fresh workers do not."""
    random.seed()
    numpy.random.seed()
    torch.seed()
