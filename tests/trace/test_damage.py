"""Whatever a file holds, it opens as far as it is sound, or is refused in one line."""

import json
import random
from pathlib import Path

import pytest

from passviz.analysis.compare import compare
from passviz.analysis.diff import diff
from passviz.analysis.lineage import blame
from passviz.analysis.passes import pass_rows
from passviz.errors import InputError
from passviz.render.documents.graphs import diff_document
from passviz.render.documents.runs import steps_document
from passviz.render.text.blame import blame_lines
from passviz.render.text.compare import comparison_lines
from passviz.render.text.details import step_details
from passviz.render.text.listing import graph_lines
from passviz.render.text.passes import pass_lines
from passviz.render.text.tree import tree_lines
from passviz.trace import Call, Finding, Node, Recipe, Value, limits, load, records
from passviz.trace.saving import with_findings
from passviz.trace.writer import header_line
from tests.builder import TraceBuilder, without_checksums
from tests.stories import lowering

BUILT = lowering()
WHOLE = BUILT.finish()
DATA = BUILT.file.getvalue()
HEADER = without_checksums(header_line(Recipe()))
LEAF = b'{"t":"leaf","step":{"kind":"pass","name":"P"}}\n'
OPEN = LEAF.replace(b"leaf", b"open")


@pytest.fixture
def opening(tmp_path):
    def opening(data):
        (tmp_path / "t.passviz").write_bytes(data)
        return load(tmp_path / "t.passviz")

    return opening


def view_in_every_way(trace):
    tree_lines(trace)
    pass_lines(pass_rows(trace))
    comparison_lines(compare(WHOLE, trace))
    json.dumps(steps_document(trace), allow_nan=False)
    for step in trace.steps:
        step_details(trace, step)
        graph_lines(trace.after(step), {})
        json.dumps(diff_document(trace, step, None), allow_nan=False)
    for graph in trace.graphs:
        for node in trace.final(graph):
            blame_lines(trace, blame(trace, node))


def test_a_trace_cut_at_any_byte_opens_up_to_its_last_whole_step(opening):
    for length in range(len(DATA)):
        if length < DATA.index(b"\n"):
            with pytest.raises(InputError, match=r"not a passviz trace|cut short"):
                opening(DATA[:length])
            continue
        trace = opening(DATA[:length])
        whole_lines = DATA[: DATA.rfind(b"\n", 0, length + 1)]
        steps = whole_lines.count(b'"t":"leaf"') + whole_lines.count(b'"t":"open"')
        assert [step.key for step in trace.steps] == [step.key for step in WHOLE.steps[:steps]]
        assert (trace.outcome is None) == (length < len(DATA) - 1)
        if DATA[length] == ord("\n"):
            view_in_every_way(trace)


def test_a_trace_that_went_through_a_windows_editor_opens(opening):
    assert opening(b"\xef\xbb\xbf" + DATA.replace(b"\n", b"\r\n") + b"\r\n").steps == WHOLE.steps


@pytest.mark.parametrize("version", range(1, records.FORMAT_VERSION + 1))
def test_a_trace_kept_from_each_format_still_opens(version):
    trace = load(Path(__file__).with_name(f"format-{version}.passviz"))
    assert trace.steps[-1].key == "to_backend/partition 0/Layout#1"
    assert [node.name for node in trace.final(2)] == ["x", "fused", "output"]
    assert trace.final(2).nodes[6].val.shape == (8, 1)
    view_in_every_way(trace)


@pytest.mark.parametrize("version", range(1, records.FORMAT_VERSION + 1))
def test_a_real_lowering_kept_from_each_format_opens_whole(version):
    """The tour sample, less the source files of ExecuTorch's passes."""
    trace = load(Path(__file__).with_name(f"format-{version}-recorded.passviz"))
    assert (len(trace.steps), trace.outcome.program_size) == (147, 5392)
    assert [step.kind for step in trace.children(trace.step(2))] == ["iteration"] * 4
    fusion = trace.step(53)
    number = 1 if version == 1 else 0  # format 1 numbered partitions by their tags
    assert fusion.key == f"to_backend/partition {number}/FuseActivationPass#1"
    assert [node.target for node in diff(trace, fusion).removed] == ["aten.relu.default"]
    assert len(trace.final(1).nodes) == 16
    view_in_every_way(trace)


def slots(thing):
    for key in thing if isinstance(thing, dict) else range(len(thing)):
        yield thing, key
        if isinstance(thing[key], dict | list):
            yield from slots(thing[key])


def damaged(rng):
    lines = [json.loads(line) for line in without_checksums(DATA).splitlines()]
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice(list(slots(lines)))
        if rng.random() < 0.2:
            del holder[key]
        elif rng.random() < 0.1 and isinstance(holder, list):
            holder.insert(rng.randrange(len(holder)), holder[key])
        elif isinstance(holder[key], int):
            holder[key] = rng.choice([-1, 0, 1, 2, 3, 6, 12, 10**12])
        else:
            holder[key] = rng.choice(
                [None, "", "[", "{}", "pass", "iteration", "branch", [], {}, 1]
            )
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


def damage_in(trace):
    return next((each.reason for each in trace.coverage if each.check == "recording"), None)


def test_a_damaged_trace_without_checksums_is_refused_in_one_line_or_can_be_viewed(opening):
    rng = random.Random(8)
    noticed = 0
    for _ in range(600):
        try:
            trace = opening(damaged(rng))
        except InputError as refusal:
            assert "\n" not in str(refusal)
        else:
            view_in_every_way(trace)
            noticed += damage_in(trace) is not None
            assert "index out of range" not in (damage_in(trace) or "")
    assert 50 < noticed < 550


def mangled(rng):
    """The trace with one fault, and the first line that differs."""
    lines = DATA.splitlines(keepends=True)
    at = rng.randrange(len(lines) - 1)
    line, place = bytearray(lines[at]), rng.randrange(len(lines[at]) - 1)
    match rng.choice(["bit", "bit", "cut out", "lost", "doubled", "swapped"]):
        case "bit":
            line[place] ^= 1 << rng.randrange(8)
        case "cut out":
            del line[place]
        case "lost":
            line.clear()
        case "doubled":
            return b"".join([*lines[: at + 1], *lines[at:]]), at + 1
        case "swapped":
            line, lines[at + 1] = lines[at + 1], line
    return b"".join([*lines[:at], line, *lines[at + 1 :]]), at


def test_no_damage_goes_unsaid_and_all_before_it_opens(opening):
    rng = random.Random(3)
    for _ in range(1000):
        data, at = mangled(rng)
        try:
            trace = opening(data)
        except InputError:
            assert at == 0
            continue
        assert damage_in(trace) in [each.reason for each in trace.coverage]
        assert trace.outcome is None
        sound = b"".join(DATA.splitlines(keepends=True)[: max(at, 1)])
        assert trace.steps == opening(sound).steps


def test_bytes_after_the_last_line_are_damage(opening):
    trace = opening(DATA + b"\0\0\0")
    assert trace.steps == WHOLE.steps
    assert damage_in(trace)


def test_a_message_with_a_file_name_that_is_not_utf8_is_written():
    built = TraceBuilder([])
    built.writer.note("caf\udce9.py is missing")
    assert built.finish().notes == ("caf?.py is missing",)


def test_findings_can_be_added_to_a_saved_trace(opening):
    finding = Finding("numerics", "error", "It differs.", step=2)
    trace = opening(with_findings(DATA, [finding]))
    assert (trace.findings[-1], trace.outcome) == (finding, WHOLE.outcome)


def test_damage_is_placed_and_a_newer_format_is_named(opening):
    trace = opening(HEADER + LEAF + b"garbage\n" + LEAF)
    assert len(trace.steps) == 1
    assert "damaged at line 3" in damage_in(trace)
    with pytest.raises(InputError, match="damaged at line 1"):
        opening(DATA.replace(b'"recipe":{', b'"recipe":{"quantize":true,'))
    with pytest.raises(
        InputError, match=f"format 99, and this passviz reads up to {records.FORMAT_VERSION}"
    ):
        opening(b'{"passviz":99,"recipe":"of another shape"}\n')


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.write(HEADER)
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over 1024 MiB"):
        load(tmp_path / "huge")


def test_too_many_steps_are_refused_before_any_is_decoded(opening, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 100)
    assert len(opening(HEADER + LEAF * 100).steps) == 100
    with pytest.raises(InputError, match="over 100 steps"):
        opening(HEADER + b"garbage\n" + LEAF * 101)


def test_steps_that_nest_too_deep(opening):
    view_in_every_way(opening(HEADER + OPEN * limits.MAX_DEPTH))
    with pytest.raises(InputError, match="nest over 100 deep"):
        opening(HEADER + OPEN * (limits.MAX_DEPTH + 1))


def test_a_long_name_cannot_be_multiplied_into_gigabytes_of_keys(opening, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEY_CHARACTERS", 100_000)
    with pytest.raises(InputError, match="keys have over"):
        opening(HEADER + OPEN.replace(b"P", b"P" * 1000) + LEAF * 100)


def test_a_line_or_a_graph_that_is_too_large(opening, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line 2 is over 1 MiB"):
        opening(HEADER + b"x" * (2 << 20))
    monkeypatch.setattr(limits, "MAX_NODES", 4)
    with pytest.raises(InputError, match="over 4 nodes"):
        opening(DATA)


def test_arguments_and_values_that_nest_too_deep():
    value = Value(text="1")
    for _ in range(200):
        value = Value(items=(value,))
    deep_call = Call("call_function", "f", args="[" * 200 + "]" * 200)
    for node in (Node(1, "n", deep_call), Node(1, "n", Call("placeholder"), val=value)):
        with pytest.raises(InputError, match="nest over 50 deep"):
            TraceBuilder([node]).finish()
