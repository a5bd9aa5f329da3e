"""Whatever a program writes under isolation is private, by each mechanism that passviz has."""

import errno
import os
import re
import subprocess
import sys
from textwrap import dedent

import pytest

from passviz.isolation import isolated_command
from passviz.isolation.shared import writable_pattern
from passviz.isolation.write_guard import sandbox_profile
from tests.isolation.systems import SYSTEMS, listing

ENTER = """
import pathlib, sys
from passviz.isolation import Isolation
Isolation(pathlib.Path(sys.argv[1])).enter(pathlib.Path(sys.argv[1]), [pathlib.Path.cwd()])
"""
CHANGES = """
    import glob, os, shutil, sqlite3, subprocess, tempfile
    from pathlib import Path

    shutil.rmtree("build")
    os.mkdir("build")
    Path("build/new.pte").write_bytes(b"new")
    os.replace("weights.bin", "weights.bak")
    os.rename("deploy", "deploy.old")
    os.symlink("build/new.pte", "latest.pte")
    with open("results.csv", "a") as file:
        file.write("second\\n")
    with open("large.bin", "r+b") as file:
        file.write(b"edited")
    os.chmod("results.csv", 0o600)
    Path("../sibling/notes.txt").write_text("edited")
    subprocess.run("cp latest.pte copy.pte && echo x >> link.txt", shell=True, check=True)
    with sqlite3.connect("runs.db") as database:  # it writes in native code
        database.execute("create table runs (n)")
    shutil.move(tempfile.mkstemp()[1], "moved")

    assert glob.glob("build/*") == ["build/new.pte"]
    assert Path("copy.pte").read_bytes() == b"new"
    assert Path("results.csv").read_text() == "first\\nsecond\\n"
    assert Path("large.bin").read_bytes()[:7] == b"edited\\0"
    assert Path("weights.bak").read_text() == "weights" and not os.path.exists("weights.bin")
    assert Path("deploy.old/model.pte").read_text() == "shipped"
    assert Path("../sibling/notes.txt").read_text() == "editedx\\n"
    print("saw its own changes")
"""


@pytest.fixture
def project(tmp_path):
    files = {
        "project/build/old.pte": "old",
        "project/deploy/model.pte": "shipped",
        "project/weights.bin": "weights",
        "project/results.csv": "first\n",
        "project/large.bin": "\0" * (6 << 20),
        "sibling/notes.txt": "notes",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "project/link.txt").symlink_to("../sibling/notes.txt")
    return tmp_path / "project"


def run(system, code, folder, scratch, **environment):
    command = [sys.executable, "-c", ENTER + dedent(code), scratch]
    return subprocess.run(
        command,
        cwd=folder,
        preexec_fn=SYSTEMS[system],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("system", ["as it is", "no privileges", "no mounts"])
def test_a_program_sees_its_changes_and_the_user_does_not(system, project, shared_folder):
    before = listing(project.parent)
    result = run(system, CHANGES, project, shared_folder)
    assert (result.stdout, result.stderr) == ("saw its own changes\n", "")
    assert listing(project.parent) == before


@pytest.mark.parametrize("system", ["as it is", "no privileges", "no mounts"])
def test_no_change_by_an_absolute_path_goes_through(system, project, shared_folder):
    code = f"""
        import os, subprocess
        real = {str(project)!r}
        attempts = [
            lambda: open(real + "/weights.bin", "w"),
            lambda: open(real + "/new.bin", "x"),
            lambda: os.truncate(real + "/results.csv", 0),
            lambda: os.chmod(real + "/results.csv", 0),
            lambda: os.utime(real + "/results.csv", (0, 0)),
            lambda: (os.link(real + "/large.bin", "alias"), open("alias", "w")),
            lambda: (os.symlink(real + "/large.bin", "soft"), open("soft", "w")),
            lambda: os.rename(real + "/results.csv", "taken"),
            lambda: os.mkdir(real + "/folder"),
            lambda: subprocess.run(["rm", "-rf", real + "/deploy"]),
        ]
        for attempt in attempts:
            try:
                attempt()
            except OSError as error:
                assert error.errno == {errno.EROFS}, error
        os.makedirs(real + "/build", exist_ok=True)
        print("went on")
    """
    before = listing(project.parent)
    result = run(system, code, project, shared_folder)
    assert result.stdout == "went on\n", result.stderr
    assert listing(project.parent) == before


@pytest.mark.parametrize("system", ["as it is", "no privileges", "no mounts"])
def test_caches_and_multiprocessing_work(system, project, shared_folder):
    code = """
        import multiprocessing, os
        open(os.environ["HF_HOME"] + "/hub/model", "w").write("downloaded")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(abs, [-1]), file=open("/dev/stdout", "w"))
    """
    home = project.parent / "hugging face"
    result = run(system, code, project, shared_folder, HF_HOME=str(home))
    assert result.stdout == "[1]\n", result.stderr
    assert (home / "hub/model").read_text() == "downloaded"


def test_any_command_can_be_isolated(project, shared_folder):
    before = listing(project)
    command = isolated_command(
        ["sh", "-c", "rm -r build deploy; ls -d */ weights.*"], shared_folder
    )
    assert subprocess.run(command, cwd=project, capture_output=True).stdout == b"weights.bin\n"
    assert listing(project) == before


def test_a_cache_that_holds_the_working_folder_is_not_shared(project, shared_folder):
    before = listing(project)
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(project)}
    assert (
        run("as it is", "open('weights.bin', 'w')", project, shared_folder, **cache).returncode == 0
    )
    assert listing(project) == before


def test_a_system_that_cannot_isolate_runs_nothing_unless_told_to(project, shared_folder):
    before = listing(project.parent)
    refused = run("no mounts or seccomp", CHANGES, project, shared_folder)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "did not run your code" in refused.stderr and "passviz run" in refused.stderr
    code = "open('weights.bin', 'w'); print('ran')"
    told = run("no mounts or seccomp", code, project, shared_folder, PASSVIZ_ISOLATION="unguarded")
    assert told.stdout == "ran\n"
    assert listing(project.parent) == before


def test_the_macos_profile_allows_scratch_folders_and_no_project(project, shared_folder):
    profile = sandbox_profile(writable_pattern(shared_folder))
    assert profile.index("(deny file-write*)") < profile.index("(allow file-write*")
    allowed = re.compile(re.sub(r"\\(.)", r"\1", re.search(r'\(regex "(.*)"\)', profile)[1]))
    assert allowed.match(f"{shared_folder}/copy/model.pte")
    assert not allowed.match(f"{project}/model.pte")
    assert not allowed.match(f"{shared_folder.parent}/passviz-demo/model.pte")
