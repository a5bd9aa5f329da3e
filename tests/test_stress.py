"""Hard surroundings: each gets a clear message, and leaves nothing behind."""

import os
import signal
import subprocess
import sys

import pytest

from passviz.scratch import SUFFIX
from tests.processes import is_gone, wait_until
from tests.stories import lowering, saved

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's files")


def passviz(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, "-m", "passviz", *words], **options)


@linux
@pytest.mark.parametrize(
    "words", [["steps", "t.passviz"], ["steps", "t.passviz", "--json"], ["-h"]]
)
def test_a_full_disk_on_stdout_is_one_line(tmp_path, words):
    saved(lowering(), tmp_path / "t.passviz")
    with open("/dev/full", "w") as full:
        result = passviz(*words, stdout=full, cwd=tmp_path)
    assert result.returncode == 2
    errors = [line for line in result.stderr.splitlines() if not line.startswith(b"note: ")]
    assert errors == [b"error: Cannot write the output: No space left on device."]


@linux
def test_a_path_that_is_not_utf8_opens_as_a_trace_and_is_refused_as_a_script(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    saved(lowering(), tmp_path / f"{name}.passviz")
    (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    assert passviz("steps", f"{name}.passviz", cwd=tmp_path).returncode == 0
    for command in ("steps", "run"):
        result = passviz(command, f"{name}.py", cwd=tmp_path)
        assert result.returncode == 2 and rb"caf\xe9.py is not UTF-8" in result.stderr
    assert len(os.listdir(tmp_path)) == 2


def test_a_worker_in_a_native_call_goes_with_its_killed_viewer(tmp_path):
    shared = tmp_path / "scratch" / f"passviz-test{SUFFIX}"  # the worker's writes are real here
    shared.mkdir(parents=True)
    pid = shared / "pid"
    # A function that is called through PyDLL keeps the interpreter's lock.
    stuck = (
        f"import ctypes, os\nos.symlink(str(os.getpid()), '{pid}')\nctypes.PyDLL(None).sleep(600)"
    )
    (tmp_path / "stuck.py").write_text(stuck)
    folders = {"TMPDIR": str(shared.parent), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "kernels")}
    command = [sys.executable, "-m", "passviz", "steps", "stuck.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders) as viewer:
        wait_until(pid.is_symlink)
        viewer.send_signal(signal.SIGKILL)
    wait_until(lambda: is_gone(int(os.readlink(pid))))
    wait_until(lambda: os.listdir(shared.parent) == [shared.name])


def test_the_debug_log_tells_of_each_worker(tmp_path):
    (tmp_path / "idle.py").write_text("pass")
    passviz("steps", "idle.py", cwd=tmp_path, env=os.environ | {"PASSVIZ_LOG": "debug.log"})
    logged = (tmp_path / "debug.log").read_text()
    assert "started worker" in logged and "BadInput" in logged
