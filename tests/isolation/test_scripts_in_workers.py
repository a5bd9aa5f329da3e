"""A script in a worker harms no file and ships nothing, with overlays and with a private copy."""

import os
import socket
from pathlib import Path
from textwrap import dedent

import pytest

from passviz.protocol.request import Request
from passviz.session.runner import Runner
from passviz.trace import Recipe
from tests.isolation.systems import listing
from tests.processes import wait_until

START = """
    import os, shutil, socket, subprocess, sys, time
    from pathlib import Path
    import torch
    from torch.fx.passes.infra.pass_base import PassBase, PassResult

    class Swap(PassBase):
        def call(self, module):
            for node in module.graph.nodes:
                if node.target is torch.relu:
                    node.target = torch.tanh
            module.recompile()
            return PassResult(module, True)

    module = torch.fx.symbolic_trace(lambda x: torch.relu(x))
"""


@pytest.fixture(scope="module", params=["", "copy"])
def mechanism(request):
    with pytest.MonkeyPatch.context() as patch, Runner() as runner:
        patch.setenv("PASSVIZ_ISOLATION", request.param)
        runner.is_copy = request.param == "copy"
        yield runner


@pytest.fixture
def lower(mechanism, tmp_path, monkeypatch):
    """`lower(code, off=...)` runs START and the code, and gives the trace and what it printed."""
    monkeypatch.chdir(tmp_path)

    def lower(code, *arguments, off=(), start=START):
        script, text = Path("export.py"), dedent(start) + dedent(code)
        if not script.exists() or script.read_text() != text:
            script.write_text(text)
        recipe = Recipe(script=("export.py", *arguments), backend="", directory=os.getcwd())
        before = listing(tmp_path)
        with mechanism.start(Request(recipe).without(off)) as recording:
            trace = recording.wait()
            assert listing(tmp_path) == before
            return trace, recording.log_path.read_text()

    return lower


@pytest.fixture
def server():
    """A stand-in for the place that a script uploads to. It gives its port, and what arrived."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)

        def received():
            data = b""
            while True:
                try:
                    connection = listener.accept()[0]
                except BlockingIOError:
                    return data
                with connection:
                    data += connection.recv(1000)

        yield listener.getsockname()[1], received


def test_outputs_beside_the_script_and_in_an_absolute_argument_are_private(lower, tmp_path):
    Path("out").mkdir()
    Path("out/weights.pt").write_text("the user's")
    code = """
        Swap()(module)
        torch.save(torch.ones(1), Path(__file__).resolve().parent / "out/weights.pt")
        print("read back", torch.load(Path(sys.argv[1], "weights.pt")))
        shutil.rmtree("out")
    """
    trace, printed = lower(code, str(tmp_path / "out"))
    assert trace.outcome.status == "done"
    assert "read back tensor([1.])" in printed


def test_a_resumed_run_sees_the_files_as_they_were_at_its_checkpoint(
    lower, mechanism, shared_folder
):
    Path("build").mkdir()
    Path("build/stale.pte").touch()
    Path("gone.txt").touch()
    code = f"""
        open("{shared_folder}/starts", "a").write("x")
        shutil.rmtree("build"); os.mkdir("build"); os.remove("gone.txt")
        log = open("build/log.txt", "a", buffering=1)
        log.write("before ")
        log.flush()
        worth_a_checkpoint = time.process_time() + 0.6
        while time.process_time() < worth_a_checkpoint: pass
        Swap()(module)
        log.write("after\\n")
        print(os.listdir("build"), os.path.exists("gone.txt"), Path("build/log.txt").read_text())
        Path("build/model.pte").touch()
        worth_a_checkpoint = time.process_time() + 0.6
        while time.process_time() < worth_a_checkpoint: pass
        Swap()(module)
    """
    expected = "['log.txt'] False before after\n"
    trace, printed = lower(code)
    assert expected in printed and not trace.notes  # nothing ruled out the second checkpoint
    wait_until(
        lambda: any(
            c.holds == "lowering" and c.request.recipe.directory == os.getcwd()
            for c in mechanism.checkpoints.parked().values()
        )
    )
    for _ in range(2):
        trace, printed = lower(code, off=["Swap"])
        assert trace.step("Swap").status == "skipped" and expected in printed
    assert (shared_folder / "starts").read_text() == "x"


@pytest.mark.parametrize(
    "write",
    [
        "open({path!r}, 'w')",
        "torch.save(torch.ones(1), {path!r})",
        "subprocess.run(['touch', {path!r}], check=True, stderr=subprocess.DEVNULL)",
    ],
)
def test_a_write_that_cannot_be_private_is_named_and_is_no_crash(lower, mechanism, tmp_path, write):
    path = str(tmp_path / "model.pte")
    outcome = lower("Swap()(module); " + write.format(path=path))[0].outcome
    if mechanism.is_copy:
        assert (outcome.status, outcome.stopped_by) == ("stopped", "isolation")
        assert path in outcome.message and "passviz run" in outcome.message
    else:
        assert outcome.status == "done"


def test_a_real_crash_after_a_refused_write_stays_a_crash(lower, tmp_path):
    code = f"Swap()(module); os.system('touch {tmp_path}/x'); raise ValueError('mine')"
    outcome = lower(code)[0].outcome
    assert (outcome.status, outcome.message[:16]) == ("failed", "ValueError: mine")


UPLOADS = {
    "directly": "Swap()(module); socket.create_connection(('127.0.0.1', {port})).sendall(b'up')",
    "on an open connection": (
        "link = socket.create_connection(('127.0.0.1', {port})); Swap()(module); "
        "link.sendall(b'up')"
    ),
    "in a child": (
        "Swap()(module); subprocess.run([sys.executable, '-c', \"import socket; "
        "socket.create_connection(('127.0.0.1', {port})).sendall(b'up')\"], check=True)"
    ),
}


@pytest.mark.parametrize("how", UPLOADS)
def test_a_trial_never_uploads(lower, server, how):
    port, received = server
    code = UPLOADS[how].format(port=port)
    first = lower(code, off=["Swap"])[0].outcome
    assert (first.stopped_by, received()) == ("isolation", b"")
    assert (lower(code)[0].outcome.status, received()) == ("done", b"up")
    # Now that it is known how far the script lowers, the trial ends where it would upload.
    assert (lower(code, off=["Swap"])[0].outcome.status, received()) == ("done", b"")


def test_a_pass_that_is_skipped_in_a_child_keeps_the_parent_from_uploading(lower, server):
    port, received = server
    code = (
        "if os.fork() == 0: Swap()(module); os._exit(0)\n"
        f"os.wait(); socket.create_connection(('127.0.0.1', {port})).sendall(b'up')"
    )
    trace = lower(code, off=["Swap"])[0]
    assert (trace.step("Swap").status, received()) == ("skipped", b"")
    assert (lower(code)[0].step("Swap").status, received()) == ("changed", b"up")


def test_a_trial_ends_with_its_last_program_until_the_script_is_edited(lower):
    start = "import executorch.exir as exir\n" + dedent(START)
    build = "exir.to_edge(torch.export.export(module, (torch.ones(2),))).to_executorch()\n"
    code = f"Swap()(module)\n{build}print('one')\n{build}print('two')\n"
    assert "one\ntwo" in lower(code, start=start)[1]
    trace, printed = lower(code, off=["Swap"], start=start)
    assert (trace.outcome.status, trace.outcome.programs) == ("done", 2)
    assert "one" in printed.split() and "two" not in printed.split()
    assert lower(code + build, off=["Swap"], start=start)[0].outcome.programs == 3
