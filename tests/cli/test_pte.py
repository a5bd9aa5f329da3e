"""`size`, `delegation` and `profile` on a .pte that comes without its script."""

import random
import shutil
from statistics import median

import pytest
import torch
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.runtime import Runtime
from torch import nn
from torch.export import Dim, export

import passviz
from passviz.errors import InputError
from passviz.pte.opening import open_program
from passviz.tools.delegation.document import delegation_document
from passviz.tools.delegation.from_file import file_lines
from passviz.tools.delegation.from_file import summarize_file as delegation_of
from passviz.tools.delegation.summary import summarize
from passviz.tools.size.summary import summarize_file
from passviz.tools.size.text import size_rows
from tests.tools.size import lowerings

DATA = "_default_external_constant.ptd"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """model.pte has two methods and a .ptd. In `score`, erf lies between two partitions."""
    score = lowerings.Net(
        lambda m, x: m.second(m.first(m.words(x)).erf()),
        words=nn.Embedding(100, 16),
        first=nn.Linear(16, 24),
        second=nn.Linear(24, 8),
    )
    sizes = ({0: Dim("n", max=32)},)
    programs = {
        "score": export(score, (torch.tensor([1, 2]),), dynamic_shapes=sizes),
        "squash": export(lowerings.Net(lambda m, x: x.sigmoid().erf()), (torch.ones(4),)),
    }
    folder = tmp_path_factory.mktemp("pte")
    manager = lowerings.for_xnnpack(programs, {"version": 3}, external_constants=True)
    manager.save(str(folder / "model.pte"))
    manager.write_tensor_data_to_file(folder)
    inline = lowerings.for_xnnpack(programs["squash"], extract_delegate_segments=False)
    inline.save(str(folder / "inline.pte"))
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path, dirs_exist_ok=True)


def words(result):
    return " ".join(result.stdout.split())


def test_size_finds_the_data_file_and_says_what_the_script_would_add(cli, folder):
    (folder / "unrelated.ptd").write_bytes(b"not ours")
    size = cli.json("size", "model.pte")
    assert {each["file"]: each["bytes"] for each in size["files"]} == {
        ".pte": (folder / "model.pte").stat().st_size,
        DATA: (folder / DATA).stat().st_size,
    }
    assert " kB is the float32 embedding words.weight." in size["answer"]
    assert [arena["method"] for arena in size["arenas"]] == ["score", "squash"]
    shown = words(cli("size", "model.pte", "--method", "squash"))
    assert "With the script or the .pt2" in shown
    assert "arena of score" not in shown


def test_a_missing_or_ambiguous_data_file_is_told_and_can_be_named(cli, folder):
    (folder / "elsewhere").mkdir()
    moved = (folder / DATA).rename(folder / "elsewhere" / "w.ptd")
    assert words(cli("size", "model.pte")).startswith("These figures leave out 1 constant in a")
    for name in ("a.ptd", "b.ptd"):
        shutil.copy(moved, folder / name)
    assert "Both a.ptd and b.ptd have data" in cli("size", "model.pte", code=2).stderr
    size = cli.json("size", "model.pte", "--data", moved)
    assert (size["missing_constants"], size["data_bytes"]) == (0, moved.stat().st_size)
    (folder / "b.ptd").unlink()
    (folder / "a.ptd").write_bytes(moved.read_bytes()[:-1])
    assert "a.ptd is cut short" in cli("size", "model.pte", code=2).stderr


def test_delegation_counts_the_calls_and_keeps_the_keys_of_its_json(cli, folder):
    found = cli.json("delegation", "model.pte", "--no-time")
    assert [(g["method"], g["target"], g["splitting"]) for g in found["undelegated"]] == [
        ("score", "aten.embedding.out", 0),
        ("score", "aten.erf.out", 1),
        ("squash", "aten.erf.out", 0),
    ]
    assert (found["partitions"], found["cpu_ops"], found["has_reasons"]) == (3, 3, False)
    assert [each["ops"] for each in found["delegates"]] == [{"FullyConnected": 2}, {"Sigmoid": 1}]
    with passviz.record() as recording:
        lowerings.tied()
    lowered = delegation_document(recording.trace, summarize(recording.trace))
    assert found.keys() >= lowered.keys()
    for key in ("undelegated", "causes", "methods"):
        assert found[key][0].keys() >= lowered[key][0].keys()
    assert "does not say why" in words(cli("delegation", "model.pte", "--no-time"))


def test_delegation_ranks_by_the_measured_time(cli, folder):
    found = cli.json("delegation", "model.pte")
    seconds = [each["seconds"] for each in found["undelegated"]]
    assert seconds == sorted(seconds, reverse=True)
    assert 0 < seconds[-1] < found["cpu_seconds"] < found["seconds"]


def test_profile_times_each_method_on_the_inputs_that_fit_it(cli, folder):
    torch.save([(torch.tensor([5, 6, 7]),)], folder / "three.pt")
    score, squash = cli.json("profile", "model.pte", "--inputs", "three.pt")["methods"]
    assert (score["inputs"], squash["inputs"]) == (["int64[3]"], ["float32[4]"])
    products = {op["value"] for op in score["ops"] if op["kernel"].startswith("Fully")}
    assert products == {"f32[24,16]", "f32[8,24]"}
    assert {op["target"] for op in squash["ops"] if op["where"] == "cpu"} == {"aten::erf.out"}


def test_profile_says_when_ops_are_too_brief_for_the_delegates_timer(cli, folder):
    [score] = cli.json("profile", "model.pte", "--method", "score")["methods"]
    assert any(op["where"] == "delegate" and op["seconds"] == 0 for op in score["ops"])
    assert "ran too briefly" in cli("profile", "model.pte", "--method", "score").stdout


def test_profile_reads_a_devices_dump_against_the_file(cli, folder):
    pte = (folder / "inline.pte").read_bytes()
    program = Runtime.get().load_program(pte, enable_etdump=True, debug_buffer_size=0)
    method = program.load_method("forward")
    for _ in range(3):
        method.execute([torch.ones(4)])
    program.write_etdump_result_to_file(str(folder / "dump"), str(folder / "debug.bin"))
    runs = deserialize_from_etdump_flatcc((folder / "dump").read_bytes()).run_data
    events = (each.profile_event for run in runs for each in run.events if each.profile_event)
    ticks = median(e.end_time - e.start_time for e in events if e.name == "OPERATOR_CALL")
    [timed] = cli.json("profile", "inline.pte", "--etdump", "dump")["methods"]
    assert [op["seconds"] for op in timed["ops"] if op["where"] == "cpu"] == [ticks / 1e9]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check model.pte", "Only `size`, `delegation` and `profile` take one"),
        ("accuracy model.pte", "Only `size`, `delegation` and `profile` take one"),
        (f"size {DATA}", "Give the .pte that it belongs to"),
        ("size model.pte --quantize", "already lowered, so --quantize cannot apply"),
        ("delegation model.pte -o t.passviz", "already lowered, so -o cannot apply"),
        ("profile model.pte --worth", "needs the script"),
        ("profile model.pte --method scor", "Did you mean score?"),
        ("size model.pte --data inline.pte", "not an ExecuTorch data file"),
        ("size model.pte --data none.ptd", "Cannot read none.ptd"),
        ("size empty.pte", "is empty"),
        ("size text.pte", "not an ExecuTorch program"),
        ("profile short.pte", "is cut short: it has 500 bytes"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(cli, folder, command, message):
    (folder / "empty.pte").touch()
    (folder / "text.pte").write_text("<html>Not found</html>")
    (folder / "short.pte").write_bytes((folder / "model.pte").read_bytes()[:500])
    assert message in cli(*command.split(), code=2).stderr


@pytest.mark.parametrize("name", ["model.pte", "inline.pte"])
def test_a_truncated_file_is_refused_and_a_damaged_one_never_crashes(folder, name):
    whole, path, generator = (folder / name).read_bytes(), folder / "bad.pte", random.Random(0)
    for length in (8, 20, *range(len(whole) - 1, 20, -211)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            open_program(path)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.randrange(256)
        path.write_bytes(damaged)
        try:
            program, _ = open_program(path)
        except InputError:
            continue
        assert size_rows(*summarize_file(program, None), 80, None)
        assert file_lines(delegation_of(program, None, []), 80, True)
