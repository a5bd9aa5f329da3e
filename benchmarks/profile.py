"""Verifies `passviz profile` on pretrained models against ExecuTorch's Inspector, and its cost.

    python -m benchmarks.profile [MODEL...]

Each model is also lowered without passviz, and run with an ETDump. From that dump, passviz and
the Inspector must give each CPU op the same median time and the same module. passviz's own runs
must attribute 95 % of the time, and `--worth` must find two identical programs within 3 %. The
cost is CPU time relative to `passviz record`, apart from the timed runs.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.measure import CACHE, Table, at_once, run_python
from benchmarks.models import model_path
from benchmarks.pretrained import GPT2, RESNET, pretrained_path

WHISPER, PREFILL, DECODE = "openai/whisper-tiny", f"{GPT2}:prefill", f"{GPT2}:decode"
NAMES = (WHISPER, RESNET, PREFILL, DECODE)
MOST_COST, LEAST_ATTRIBUTED, MOST_APART = 1.3, 0.95, 1.03
_RUNS = 7  # odd, so that a median is one of the times
_CONTEXT = 64  # the tokens in the cache when one more is decoded


def exported_path(name: str) -> Path:
    if name in (RESNET, PREFILL):
        return pretrained_path(name.partition(":")[0])
    path = CACHE / f"{name.partition('/')[2].replace(':', '-')}.pt2"
    if not path.exists():
        run_python("-m", "benchmarks.profile", "--export", name, path)
    return path


def export(name: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache, WhisperModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = WhisperModel.from_pretrained(WHISPER).encoder

        def forward(self, mel: torch.Tensor) -> torch.Tensor:
            return self.encoder(mel).last_hidden_state

    class Decode(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(GPT2)

        def forward(self, token: torch.Tensor, past: torch.Tensor) -> torch.Tensor:
            cache = DynamicCache([tuple(layer.unbind()) for layer in past.unbind()])
            return self.model(token, past_key_values=cache).logits

    torch.manual_seed(0)
    model = Encoder() if name == WHISPER else Decode()
    decoding = torch.tensor([[464]]), torch.randn(6, 2, 1, 12, _CONTEXT, 64)
    inputs = (torch.randn(1, 80, 3000),) if name == WHISPER else decoding
    path.parent.mkdir(exist_ok=True)
    unfinished = path.with_name(f"partial-{path.name}")
    with torch.no_grad():
        torch.export.save(torch.export.export(model.eval(), inputs), unfinished)
    unfinished.replace(path)


def print_reference(model: Path, dump: Path) -> None:
    """Lower and run a model as ExecuTorch's manual does, and print what the Inspector reports."""
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.devtools import Inspector
    from executorch.devtools.inspector import TimeScale
    from executorch.exir import to_edge_transform_and_lower
    from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
    from executorch.runtime import Runtime

    from passviz.interpret.timing.alternation import slowdown
    from passviz.interpret.timing.runtime import RuntimeMethod

    torch.set_num_threads(1)
    _unsafe_reset_threadpool(1)
    exported = torch.export.load(model)
    inputs = [each.contiguous() for each in exported.example_inputs[0]]
    built = to_edge_transform_and_lower(
        exported, partitioner=[XnnpackPartitioner()], generate_etrecord=True
    ).to_executorch()
    program = Runtime.get().load_program(built.buffer, enable_etdump=True, debug_buffer_size=0)
    method = program.load_method("forward")
    for _ in range(_RUNS):
        method.execute(inputs)
    program.write_etdump_result_to_file(str(dump), f"{dump}.debug")
    # The Inspector finds no nodes in an ETRecord that has not been through a file.
    built.get_etrecord().save(f"{dump}.etrecord")
    inspector = Inspector(str(dump), etrecord=f"{dump}.etrecord", target_time_scale=TimeScale.NS)
    events = [event for block in inspector.event_blocks for event in block.events]
    # The Inspector has an op's module only on its kernel's event, which comes just before.
    cpu = [
        (statistics.median(event.perf_data.raw), _module(kernel))
        for kernel, event in pairwise(events)
        if event.name == "OPERATOR_CALL"
    ]
    (whole,) = (event.perf_data.raw for event in events if event.name == "Method::execute")
    same = RuntimeMethod("forward", built.buffer, (), inputs, frozenset(), frozenset(), ())
    ratio = slowdown("forward", same, same, threads=1).ratio
    print(f"\n{json.dumps({'cpu': cpu, 'whole': statistics.median(whole), 'ratio': ratio})}")


def _module(event: Any) -> str | None:
    stacks = [stack for stack in event.module_hierarchy.values() if stack]
    return next(reversed(stacks[0].values()))[0] or None if stacks else None


def measure(table: Table, name: str, model: Path) -> str:
    """Add the model's figures to the table and return a summary. Exit if an answer is wrong."""
    passviz = partial(run_python, "-m", "passviz")
    with tempfile.TemporaryDirectory() as folder:
        dump, trace = Path(folder, "run.etdump"), Path(folder, "plain.passviz")
        printed = run_python("-m", "benchmarks.profile", "--reference", model, dump).output
        read = passviz("profile", model, "--etdump", dump, "--json").output
        ours, plain = at_once(
            partial(passviz, "profile", model, "--json"),
            partial(passviz, "record", model, "-o", trace),
        )
    reference = json.loads(printed.splitlines()[-1])
    (from_dump,), (own,) = json.loads(read)["methods"], json.loads(ours.output)["methods"]
    times = [(round(op["seconds"] * 1e9), op["module"]) for op in _on_cpu(from_dump)]
    if sorted(time for time, _ in times) != sorted(round(time) for time, _ in reference["cpu"]):
        sys.exit(f"{name}: the Inspector reads other times from the dump than passviz does.")
    placed = [(round(time), module) for time, module in reference["cpu"] if module]
    if any(module for _, module in times) and not placed:
        sys.exit(f"{name}: the Inspector names no module, so there is nothing to compare.")
    if misplaced := [each for each in placed if each not in times]:
        sys.exit(f"{name}: passviz has other modules than the Inspector for {misplaced}.")

    timed_runs, ratio = (own["runs"] + 1) * own["seconds"], reference["ratio"]
    cost = ours.cpu_seconds - timed_runs
    table.row(f"{name}: profile beside record", cost, plain.cpu_seconds, "s", MOST_COST)
    whole, known = 1e3 * own["seconds"], 1e3 * (own["seconds"] - own["unattributed"])
    table.row(f"{name}: whole beside attributed", whole, known, "ms", 1 / LEAST_ATTRIBUTED)
    table.row(f"{name}: identical programs", 100 * max(ratio, 1 / ratio), 100, "%", MOST_APART)
    theirs = sum(time for time, _ in reference["cpu"]) / reference["whole"]
    named = sum(op["share"] for op in own["ops"] if op["node"])
    return (
        f"{name}: CPU ops take {sum(op['share'] for op in _on_cpu(own)):.1%} in passviz's runs, "
        f"which waited {own['waited']:.0%} of the time, and {theirs:.1%} in the Inspector's. They "
        f"agree on {len(times)} times and {len(placed)} modules. {named:.1%} has a node."
    )


def _on_cpu(method: dict[str, Any]) -> list[dict[str, Any]]:
    return [op for op in method["ops"] if op["where"] == "cpu"]


def smoke() -> None:
    measure(Table(), "tiny", model_path("tiny"))


def main(arguments: list[str]) -> int:
    # Otherwise transformers may replace layers with kernels that it downloads.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    match arguments:
        case ["--export", name, path]:
            export(name, Path(path))
        case ["--reference", model, dump]:
            print_reference(Path(model), Path(dump))
        case names if set(names) <= set(NAMES):
            table = Table()
            summaries = [measure(table, name, exported_path(name)) for name in names or NAMES]
            print("", *summaries, sep="\n")
            return table.exit_code
        case _:
            sys.exit(f"Name any of: {', '.join(NAMES)}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
