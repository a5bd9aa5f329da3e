"""The commands, on a trace."""

import json
import os
import re
import subprocess
import sys

import pytest

from passviz.trace import Call, Error, Node, Value
from tests.builder import TraceBuilder, call, output, placeholder, tensor
from tests.stories import lowering, saved

COLOUR = {"FORCE_COLOR": "1", "TERM": "xterm"}


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_steps_folds_what_did_nothing(cli, story):
    assert words(cli("steps", story).stdout)[2:] == [
        "1 ● to_edge 5 → 4 nodes",
        "├ · 1 unchanged pass",
        "3 └ ● Fuse 250 ms +1 -2 ~1 1 rewrite 1 match not applied",
        "5 ● to_backend 4 → 5 nodes",
        "6 ├ ● cut +2 -1 ~1",
        "7 └ ● partition 0 3 nodes",
        "8 └ ● Layout ~1",
    ]
    assert "2 ├ · Idle" in words(cli("steps", story, "--all").stdout)


def test_hundreds_of_rewrites_take_a_few_lines(cli, tmp_path):
    x = placeholder(1, "x")
    built = TraceBuilder([x, output(2, 1)])
    with built.inside("pass", "Busy"):
        for node in range(3, 303):
            built.step("rewrite", "", [x, call(node, "neg", 1), output(2, node)])
    lines = words(cli("steps", saved(built, tmp_path / "busy")).stdout)
    assert lines[-2:] == ["├ … 297 more rewrites", "301 └ ● rewrite 300 +1 -1 ~1"]


def test_with_no_terminal_a_source_prints_its_steps(cli, story):
    assert cli(story).stdout == cli("--step", "Fuse", story).stdout == cli("steps", story).stdout


def test_json_counts_are_for_the_steps_own_graph(cli, story):
    steps = {step["name"]: step for step in cli.json("steps", story)["steps"]}
    counts = ("nodes_before", "nodes_after", "added", "removed", "changed", "matched")
    assert [steps["Fuse"][key] for key in counts] == [5, 4, 1, 2, 1, 3]
    assert [steps["to_backend"][key] for key in counts] == [4, 5, 2, 1, 1, 0]
    assert (steps["Idle"]["claimed_modified"], steps["Idle"]["status"]) == (True, "unchanged")


def test_diff_shows_the_line_of_the_pass_and_each_change(cli, story):
    assert words(cli("diff", story, "--step", "4").stdout)[1:] == [
        "at fuse.py:2: graph.fuse(conv, relu)",
        "pattern conv, relu",
        "",
        "forward +1 -2 ~1",
        "- 2 conv_2: f32[1,8] = aten.conv.default(x)",
        "- 3 relu_3: f32[1,8] = aten.relu.default(conv_2)",
        "+ 6 fused: f32[1,8] = aten.conv_relu.default(x) # fuse.py:2",
        "~ 4 neg_4: f32[1,8] = aten.neg.default(fused)",
        "args: (relu_3) → (fused)",
    ]
    assert (
        "partition 0 (Npu) took 1 node: 1 conv_relu" in cli("diff", story, "--step", "cut").stdout
    )


def test_of_many_arguments_a_diff_shows_those_that_differ(cli, tmp_path):
    def graph(arguments):
        clamp = Node(2, "clamp", Call("call_function", "clamp", args=arguments), (1,))
        return [placeholder(1, "x"), clamp, output(3, 2)]

    built = TraceBuilder(graph("[{}, NaN, 1]"))
    built.step("pass", "ToFloat", graph("[{}, NaN, 1.0]"))
    lines = words(cli("diff", saved(built, tmp_path / "t"), "--step", "1").stdout)
    assert lines[-2:] == ["~ 2 clamp: ? = clamp(x, nan, 1.0)", "args[2]: 1 → 1.0"]


def test_show_picks_a_side_and_a_graph(cli, story):
    def names(*options):
        return [node["name"] for node in cli.json("show", story, *options)["nodes"]]

    assert names("--step", "Fuse") == ["x", "fused", "neg_4", "output"]
    assert names("--step", "Fuse", "--before") == names("--before")
    assert names("--step", "to_backend", "--graph", "partition 0") == ["x", "fused", "output"]
    assert "not exist yet" in cli("show", story, "--step", "Fuse", "--graph", "2", code=2).stderr


def test_json_holds_symbols_tuples_and_numbers_that_json_lacks(cli, tmp_path):
    split = Call("call_function", "aten.max.dim", args='[{}, -Infinity, {"repr": "torch.int8"}]')
    pair = Value(items=(tensor("s0"), tensor("s0", dtype="int64")))
    nodes = [placeholder(1, "x", tensor("s0", 8)), Node(2, "max", split, (1,), pair), output(3, 2)]
    x, node, _ = cli.json("show", saved(TraceBuilder(nodes), tmp_path / "t"))["nodes"]
    assert (x["dtype"], x["shape"], x["outputs"]) == ("float32", ["s0", 8], None)
    assert node["args"] == [{"node": 1}, "-inf", "torch.int8"]
    assert (node["dtype"], node["shape"]) == (None, None)
    assert node["outputs"][1] == {"dtype": "int64", "shape": ["s0"]}


def test_switches_lists_rules_and_unknown_names_and_writes_a_file(cli, tmp_path):
    trace = saved(lowering(off=["Fuse", "Layuot"]), tmp_path / "off.passviz")
    document = cli.json("switches", trace)
    assert [(row["name"], row["enabled"], row["rule"]) for row in document["passes"]] == [
        ("Idle", True, "default"),
        ("Fuse", False, "option"),
        ("Layout", True, "default"),
    ]
    assert document["unknown"] == ["Layuot"]
    assert "Did you mean Layout?" in cli("switches", trace, "-o", "out.cfg").stderr
    written = json.loads((tmp_path / "out.cfg").read_text())["Switch"]["GraphFusion"]
    assert written == {"Idle": "on", "Layout": "on", "Fuse": "off", "Layuot": "off"}


def test_fusion_result_counts_matches_and_effects(cli, story, tmp_path):
    cli("steps", story, "--fusion-result", "result.json")
    assert json.loads((tmp_path / "result.json").read_text())["session_and_graph_id_0_1"] == {
        "graph_fusion": {
            "Fuse": {"effect_times": "1", "match_times": "2"},
            "Layout": {"effect_times": "1", "match_times": "1"},
        },
        "ub_fusion": {},
    }


def test_compare_names_the_first_difference_and_the_ops_that_differ(cli, story, tmp_path):
    lines = words(cli("compare", story, saved(lowering(off=["Fuse"]), tmp_path / "b")).stdout)
    assert any(line.startswith("The runs first differ at Fuse: ") for line in lines)
    assert {"delegated nodes 1 2 +1", "aten.relu.default 0 1 +1"} <= set(lines)


def test_blame_says_what_took_a_nodes_place(cli, story):
    assert "4 - Fuse removed relu_3, replaced by fused" in words(
        cli("blame", story, "relu_3").stdout
    )


def test_the_trace_of_a_failed_lowering_reads_with_exit_code_0(cli, tmp_path):
    built = TraceBuilder([placeholder(1, "x"), output(2, 1)])
    built.step("pass", "Boom", error=Error("KeyError", "'val'\nmore", "boom.py:3", node=1))
    built.finish("failed")
    (tmp_path / "failed").write_bytes(built.file.getvalue())
    result = cli("diff", "failed", "--step", "Boom")
    assert "failed in Boom (step 1, boom.py:3): KeyError: 'val'" in result.stderr
    assert "current node x" in result.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("stesp story.passviz", "Did you mean steps"),
        ("diff story.passviz --step Fuze", "Did you mean Fuse?"),
        ("diff story.passviz --step Fuse#2", "Fuse has runs #1 to #1"),
        ("story.passviz --step 99", "ids run from 1 to 8"),
        ("blame story.passviz fuzed", "Did you mean fused?"),
        ("steps story.passviz --backend portable --quantize", "--backend and --quantize cannot"),
        ("steps story.passviz --timeout 0", "--timeout cannot"),
        ("compare story.passviz story.passviz --switch A:off", "--switch cannot"),
        ("record story.passviz -o again.passviz", "needs a .pt2 model"),
        ("switches story.passviz -o story.passviz", "Name a new one"),
        ("demo fixpont", "Did you mean fixpoint?"),
        ("demo --backend xnpack", "Did you mean xnnpack?"),
        ("demo --timeout nan", "is no time"),
        ("demo --watch", "no file to watch"),
        ("demo --fusion-switch-file gone.cfg", "Cannot read the switch file gone.cfg"),
        ("demo -o missing/run.passviz", "there is no folder missing"),
        ("demo -o .", "it is a folder"),
    ],
)
def test_a_mistake_gets_a_message_and_exit_code_2(cli, story, command, message):
    result = cli(*command.split(), code=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_colour_is_for_terminals_and_honours_no_color(cli, story):
    plain = cli("steps", story).stdout
    coloured = cli("steps", story, env=COLOUR).stdout
    assert coloured != plain == re.sub("\x1b\\[[0-9;]*m", "", coloured)
    assert cli("steps", story, env=COLOUR | {"NO_COLOR": "1"}).stdout == plain


def test_names_with_markup_and_escape_codes_stay_text(cli, story, tmp_path):
    tail = "[bold red]</script>\x1b]0;title\x07\r\u202e../é"
    trace = saved(lowering(named=lambda name: name + tail), tmp_path / "odd")
    for command in (
        ["steps", trace, "--all"],
        ["show", trace, "--step", "4"],
        ["diff", trace, "--step", "4"],
        ["diff", trace, "--step", "5"],
        ["switches", trace],
        ["blame", trace, "6"],
        ["compare", story, trace],
    ):
        result = cli(*command, env=COLOUR)
        assert r"[bold red]</script>\x1b]0;title\x07\r\u202e../é" in result.stdout
        assert not re.search("\x1b]|[\x07\r\u202e]", result.output)
    assert cli.json("steps", trace)["steps"][2]["name"] == "Fuse" + tail


def test_shell_completion_offers_commands_samples_and_backends(cli):
    def offers(typed):
        env = {"_PASSVIZ_COMPLETE": "bash_complete", "COMP_WORDS": typed}
        return cli(env=env | {"COMP_CWORD": str(typed.count(" "))}).stdout.split()

    assert offers("passviz st") == ["file,st", "plain,steps"]
    assert offers("passviz demo fix") == ["plain,fixpoint"]
    assert offers("passviz m.pt2 --backend eth") == ["plain,ethos-u55", "plain,ethos-u85"]
    assert offers("passviz --back") == ["plain,--backend"]


def test_a_reader_that_has_gone_is_no_error_and_an_ascii_one_gets_escapes(story):
    command = [sys.executable, "-m", "passviz", "steps", story]
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"note: a note\n")
    narrow = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert b"\\u25cf to_edge" in subprocess.run(command, capture_output=True, env=narrow).stdout
