"""Checks that `passviz size` accounts for every byte of a pretrained model, and what that costs.

python -m benchmarks.size [--only resnet18|distilgpt2]

The expected values come from a lowering without passviz: the size of its .pte on disk, and the
arena size that the .pte requests from the runtime.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.measure import Table, run_python
from benchmarks.models import model_path
from benchmarks.pretrained import GPT2, NAMES, pretrained_path

_TIED_BYTES = {GPT2: [50257 * 768 * 4]}  # its embedding, which is also its last layer


def lower_plainly(model: Path) -> dict[str, object]:
    """Lower the model without recording, then measure `size`'s reading of the program by itself."""
    import torch
    from executorch.exir._serialize._program import deserialize_pte_binary

    from passviz.backends.xnnpack import BACKEND
    from passviz.pte.program import program_of
    from passviz.tools.size.live.arenas import planned_arenas
    from passviz.tools.size.live.files import parts_with_nodes

    program = torch.export.load(model)
    start = time.process_time()
    manager = BACKEND.lower(program, None)
    lowered = time.process_time()

    def read_layout() -> None:
        list(parts_with_nodes(manager, program_of(manager), lambda node: None, {}))
        list(planned_arenas(manager, lambda node: None))

    read_layout()
    read = time.process_time()
    tracemalloc.start()
    read_layout()
    _, allocated = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.pte")
        manager.save(str(file))
        plan = deserialize_pte_binary(file.read_bytes()).program.execution_plan[0]
        return {
            "file": file.stat().st_size,
            "arena": sum(plan.non_const_buffer_sizes[1:]),
            "weights": list({**program.state_dict, **program.constants}),
            "lowering": lowered - start,
            "reading": read - lowered,
            "allocated": allocated,
        }


def measure(name: str, model: Path, table: Table) -> list[str]:
    """Add the model's rows to the table, and return the byte counts that are wrong."""
    short, wrong = name.rpartition("/")[2], []
    plain = json.loads(
        run_python("-m", "benchmarks.size", "--plain", model).output.splitlines()[-1]
    )
    size = json.loads(run_python("-m", "passviz", "size", model, "--json").output)

    def exact(what: str, ours: int, truth: int) -> None:
        verdict = "met" if ours == truth else "MISSED"
        print(f"| {short}: {what} | {ours:,} B | {truth:,} B | | equal | {verdict} |", flush=True)
        if ours != truth:
            wrong.append(what)

    parts = size["parts"]
    exact("parts against the file", sum(p["bytes"] for p in parts), plain["file"])
    exact("arena against the file's", sum(a["bytes"] for a in size["arenas"]), plain["arena"])
    exact(
        "stored twice", sum(d["bytes"] for d in size["duplicates"]), sum(_TIED_BYTES.get(name, ()))
    )
    unnamed = sum(part["bytes"] for part in parts if part["name"] not in plain["weights"])
    table.row(
        f"{short}: bytes not attributed to a weight", unnamed / 1e3, plain["file"] / 1e3, "kB", 0.01
    )
    table.row(
        f"{short}: CPU time to read the layout", plain["reading"], plain["lowering"], "s", 0.02
    )
    table.row(
        f"{short}: memory to read the layout",
        plain["allocated"] / 1e3,
        plain["file"] / 1e3,
        "kB",
        0.01,
    )
    return wrong


def smoke() -> None:
    wrong = measure("tiny", model_path("tiny"), Table())
    assert not wrong, wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="part of a model's name")
    parser.add_argument("--plain", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain:
        print(json.dumps(lower_plainly(arguments.plain)))
        return 0
    table = Table()
    for name in (name for name in NAMES if arguments.only in name):
        wrong = measure(name, pretrained_path(name), table)
        table.missed += wrong
    return table.exit_code


if __name__ == "__main__":
    sys.exit(main())
