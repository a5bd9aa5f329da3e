"""People script against these names. A change here breaks their scripts."""

import subprocess
import sys

import click
import pytest

from passviz.cli import COMMANDS, main

RECORDING = "--backend --quantize --pass --dialect --import --fusion-switch-file --switch"
RECORDING += " --fusion-result --timeout --verbose"
FLAGS = {
    "view": "--step --graph --theme --watch",
    "demo": "--list -o --step --graph --theme --watch",
    "record": "-o --pte --json",
    "steps": "--all --json",
    "show": "--step --before --graph --json",
    "diff": "--step --graph --json",
    "switches": "-o --json",
    "compare": "--all --json",
    "blame": "--step --json",
    "export": "-o --step --graph --format",
    "check": "--numerics --inputs --atol --rtol --json",
}
NODE = "id name op target inputs args kwargs dtype shape outputs meta made_at"
STEP = "id parent key graph kind name status claimed_modified seconds nodes_before nodes_after"
STEP += " added removed changed matched skip_reason error"


RUN_FLAGS = "-o -m --fusion-switch-file --switch"


def has(document, keys):
    return set(keys.split()) <= set(document)


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name):
    command = main.get_command(click.Context(main), name)
    assert has(
        [flag for param in command.params for flag in param.opts], FLAGS[name] + " " + RECORDING
    )


def test_the_flags_of_run():
    command = main.get_command(click.Context(main), "run")
    assert has([flag for param in command.params for flag in param.opts], RUN_FLAGS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_examples(cli, name):
    assert f"  passviz {name if name != 'view' else ''}" in cli(name, "--help").stdout


def test_json_keys(cli, story):
    assert all(has(step, STEP) for step in cli.json("steps", story)["steps"])
    assert all(has(node, NODE) for node in cli.json("show", story, "--step", "Fuse")["nodes"])
    diff = cli.json("diff", story, "--step", "Fuse")
    change = diff["changed"][0]
    assert has(change, "before after fields")
    nodes = (diff["added"][0], diff["removed"][0], diff["matched"][0], change["after"])
    assert all(has(node, NODE) for node in nodes)
    switches = cli.json("switches", story)
    assert has(switches, "passes unknown")
    assert has(switches["passes"][0], "name enabled rule required")
    blame = cli.json("blame", story, "fused")
    assert has(blame, "history model_source")
    assert has(blame["history"][0], "step pass event at")
    comparison = cli.json("compare", story, story)
    assert has(comparison, "parting same_program settings a b graphs only_in_a only_in_b")
    assert has(comparison["a"], "status ops delegated_nodes partitions program_size seconds")


def modules_after(*commands):
    program = (
        "import sys\nfrom passviz.cli import main\n"
        f"for words in {commands!r}:\n    assert not main(words, standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_reading_a_trace_imports_neither_torch_nor_textual(cli, story):
    path = str(story)
    modules = modules_after(
        [path],
        ["--version"],
        ["demo", "--list"],
        ["show", path],
        ["diff", path, "--step", "Fuse"],
        ["switches", path],
        ["compare", path, path],
        ["blame", path, "fused"],
    )
    assert "passviz.trace.reader" in modules
    assert not modules & {"torch", "executorch", "textual"}


def test_help_loads_no_command():
    assert not modules_after(["--help"]) & {"rich", "msgspec", "passviz.cli.commands.view"}
