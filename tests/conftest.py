"""Recordings for tests. Importing ExecuTorch takes seconds, so they fork from a warm worker."""

import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest

from passviz import samples
from passviz.protocol.request import Request
from passviz.scratch import scratch_folder
from passviz.session.runner import Runner
from passviz.session.sources import fingerprinted
from passviz.trace import load


def pytest_configure(config):
    # A fault in the recorder or a probe then raises, where users would get a note.
    os.environ.setdefault("PASSVIZ_STRICT", "1")
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".pytest_cache" / "user")
    os.environ["XDG_STATE_HOME"] = str(config.rootpath / ".pytest_cache" / "state")
    # A run that was started in the background ignores these, and so would all that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def shared_folder():
    """A folder in which a worker's writes are real, for a pass or script to report through."""
    with scratch_folder() as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def runner():
    """For what needs the Recording itself: `with runner.start(request) as recording`."""
    with Runner() as shared:
        yield shared


@pytest.fixture(scope="session")
def record(runner):
    """`record(recipe, **request_fields)` gives the Trace, or raises InputError."""

    def record(recipe, **fields):
        with runner.start(Request(fingerprinted(recipe), **fields)) as recording:
            return recording.wait()

    return record


@pytest.fixture(scope="session")
def sample_path(runner, tmp_path_factory, worker_id):
    """`sample_path(name)` is the sample's trace file, recorded once a test run. Do not edit it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "samples"
    folder.mkdir(exist_ok=True)

    def sample_path(name):
        path = folder / f"{name}.passviz"
        with open(folder / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                with runner.start(Request(samples.recipe(name))) as recording:
                    recording.wait()
                    shutil.copy(recording.path, path)
        return path

    return sample_path


@pytest.fixture(scope="session")
def sample_trace(sample_path):
    """`sample_trace(name)` is that file, opened."""
    return lambda name: load(sample_path(name))
