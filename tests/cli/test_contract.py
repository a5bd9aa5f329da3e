"""People script against these names. A change here breaks their scripts."""

import subprocess
import sys
from pathlib import Path

import click
import pytest

from passviz.cli import COMMANDS, main
from passviz.tools.bisect.result import Bisection
from passviz.tools.bisect.text import bisection_document
from passviz.tools.check.fault import Fault
from passviz.tools.reduce.result import Reduction
from passviz.tools.reduce.text import reduction_document
from tests.stories import lowering

SWITCHING = "--fusion-switch-file --switch --fusion-result --timeout --force"
RECORDING = f"-m --method --backend --quantize --pass --dialect --import -v --verbose {SWITCHING}"
RECORDING += " --calibration"
NUMERICS = "--inputs --atol --rtol -y --yes --json"
FLAGS = {
    "view": "--step --graph --theme --watch --numerics",
    "demo": "--list -o --output --step --graph --theme --watch",
    "record": "-o --output --pte --json",
    "run": "-o --output -m",
    "steps": "--all --json",
    "show": "--step --before --graph --json",
    "diff": "--step --graph --json",
    "export": "-o --output --step --graph --format --theme --side-by-side --crop --no-crop "
    "--context --clusters --no-clusters --rewrites --json --unfolded --section",
    "switches": "-o --output --json",
    "compare": "--all --json",
    "check": f"--numerics -o --output --all --time --allow-unchecked --jobs {NUMERICS}",
    "blame": "--step --json",
    "why": "--by -y --yes --json",
    "bisect": f"--test {NUMERICS}",
    "reduce": f"-o --output --random-weights --no-verify --pytest {NUMERICS}",
    "fuzz": f"--target --seconds --seed -o --output --variants --jobs --keep-values {NUMERICS}",
    "debug": "--step --before -y --yes",
    "delegation": "--all -o --output -y --yes --json",
    "profile": "--inputs --etdump --threads --worth --tick-rate --all -o --output -y --yes --json",
    "accuracy": "--against --inputs --metric --trials --all -o --output -y --yes --json",
    "size": "--all -o --output --json",
}
NODE = "id name op target inputs args kwargs dtype shape outputs meta made_at"
NODE += " strides module model_source subgraph"
STEP = "id parent key graph kind name status claimed_modified seconds nodes_before nodes_after"
STEP += " added removed changed matched skip_reason error at loop_end discarded finished notes"
STEP += " method meta_only"


def has(document, keys):
    return set(keys.split()) <= set(document)


@pytest.mark.parametrize("name", COMMANDS)
def test_flags(name):
    command = main.get_command(click.Context(main), name)
    flags = [flag for param in command.params for flag in (*param.opts, *param.secondary_opts)]
    assert has(flags, f"{FLAGS[name]} {SWITCHING if name == 'run' else RECORDING}")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_examples(cli, name):
    assert f"  passviz {name if name != 'view' else ''}" in cli(name, "--help").stdout


def test_json_keys(cli, story):
    assert has(cli.json("steps", story), "steps graphs outcome notes")
    assert all(has(step, STEP) for step in cli.json("steps", story)["steps"])
    assert all(has(node, NODE) for node in cli.json("show", story, "--step", "Fuse")["nodes"])
    diff = cli.json("diff", story, "--step", "Fuse")
    assert has(diff, "step graph changed_graphs")
    change = diff["changed"][0]
    assert has(change, "before after fields")
    nodes = (diff["added"][0], diff["removed"][0], diff["matched"][0], change["after"])
    assert all(has(node, NODE) for node in nodes)
    switches = cli.json("switches", story)
    assert has(switches, "passes unknown")
    assert has(switches["passes"][0], "name enabled rule required switchable runs runs_off seconds")
    blame = cli.json("blame", story, "fused")
    assert has(blame, "history model_source node")
    assert has(blame["history"][0], "step pass event at key node name fields")
    comparison = cli.json("compare", story, story)
    assert has(comparison, "parting same_program settings a b graphs only_in_a only_in_b")
    assert has(comparison["a"], "status ops delegated_nodes partitions program_size seconds")


def test_json_keys_on_faults(cli, sample_path):
    crash = sample_path("crash")
    check = cli.json("check", crash, code=1)
    assert has(check, "findings unchecked time")
    assert has(check["findings"][0], "kind severity step pass node message")
    assert has(check["time"], "seconds idle_seconds passes")
    why = cli.json("why", crash, "x")
    assert has(why, "pass node reason at name step verdict conditions details")
    assert has(cli.json("export", crash, "-o", "crash.dot"), "files")


def test_json_keys_of_searches():
    trace, fault = lowering().finish(), Fault("crash", "It fails.")
    common = "pass fault runs notes stopped"
    bisection = bisection_document(Bisection(trace, fault))
    assert has(bisection, f"step answer key rewrite rewrite_runs switch required {common}")
    assert has(bisection["fault"], "kind message")
    reduction = reduction_document(Reduction(fault, None, trace, 9, Path("small.pt2")))
    assert has(reduction, f"model script verified nodes_before nodes_after weights {common}")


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
