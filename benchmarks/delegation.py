"""Verifies `passviz delegation` on pretrained models, and measures its cost.

    python -m benchmarks.delegation [MODEL...]

The counts must equal the kernel calls and delegate calls of an unrecorded lowering's program, every
CPU op must have a reason, and the program must not change. The cost is the CPU time of
`delegation --no-time` relative to `passviz record`. The two commands run concurrently, so that they
see the same machine load.
"""

from __future__ import annotations

import json
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks.measure import CACHE, Table, at_once, run_python
from benchmarks.models import model_path
from benchmarks.pretrained import GPT2, RESNET, pretrained_path
from passviz.trace import load

BERT = "google/bert_uncased_L-2_H-128_A-2"
NAMES = (RESNET, BERT, GPT2)
MOST = 1.3


def exported_path(name: str) -> Path:
    if name != BERT:
        return pretrained_path(name)
    path = CACHE / "bert-tiny.pt2"
    if not path.exists():
        run_python("-m", "benchmarks.delegation", "--export-bert", path)
    return path


def export_bert(path: Path) -> None:
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = AutoModel.from_pretrained(BERT)

        def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return self.bert(tokens, mask).last_hidden_state

    inputs = torch.arange(1000, 1016)[None], torch.ones(1, 16, dtype=torch.long)
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f"partial-{path.name}")
    with torch.no_grad():
        torch.export.save(torch.export.export(Encoder().eval(), inputs), partial)
    partial.replace(path)


def print_upstream_counts(path: Path) -> None:
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.devtools.backend_debug import get_delegation_info
    from executorch.exir import to_edge_transform_and_lower

    edge = to_edge_transform_and_lower(torch.export.load(path), partitioner=[XnnpackPartitioner()])
    info = get_delegation_info(edge.exported_program().graph_module)
    ops = {op: each for op, each in info.delegation_by_operator.items() if op != "getitem"}
    [chain] = edge.to_executorch().executorch_program.execution_plan[0].chains
    calls = Counter(type(each.instr_args).__name__ for each in chain.instructions)
    counts = {
        "partitions": calls["DelegateCall"],
        "delegated": sum(each.delegated for each in ops.values()),
        "cpu": calls["KernelCall"],
    }
    print(f"\n{json.dumps(counts)}")


def measure(table: Table, name: str, model: Path) -> str:
    """Add the model's cost to the table and return a summary. Exit if an answer is wrong."""
    with tempfile.TemporaryDirectory() as folder:
        traces = Path(folder, "ours.passviz"), Path(folder, "plain.passviz")
        commands = (
            ("delegation", model, "--no-time", "--json", "-o", traces[0]),
            ("record", model, "-o", traces[1]),
        )
        ours, plain = at_once(*(partial(run_python, "-m", "passviz", *each) for each in commands))
        first, second = (load(trace).outcome for trace in traces)
        if not (first and second and first.program_sha256 == second.program_sha256):
            sys.exit(f"Tracing the partitioner changed the program of {name}.")
    table.row(f"{name}: delegation beside record", ours.cpu_seconds, plain.cpu_seconds, "s", MOST)

    found = json.loads(ours.output)
    groups = found["undelegated"]
    cpu = found["cpu_ops"]
    counts = {"partitions": found["partitions"], "delegated": found["delegated_ops"], "cpu": cpu}
    upstream = run_python("-m", "benchmarks.delegation", "--counts", model).output.splitlines()[-1]
    if counts != json.loads(upstream):
        sys.exit(f"{name}: passviz counts {counts}, and ExecuTorch {upstream}.")
    seen = (group for group in groups if group["cause"] != "made-later")
    if unexplained := [group["target"] for group in seen if not group["at"]]:
        sys.exit(f"{name}: no condition was found for {', '.join(unexplained)}.")
    return f"{name}: {found['answer']} The program agrees, and each op has its condition."


def smoke() -> None:
    measure(Table(), "tiny", model_path("tiny"))


def main(arguments: list[str]) -> int:
    match arguments:
        case ["--export-bert", path]:
            export_bert(Path(path))
        case ["--counts", path]:
            print_upstream_counts(Path(path))
        case names if set(names) <= set(NAMES):
            table = Table()
            print(
                "",
                *[measure(table, name, exported_path(name)) for name in names or NAMES],
                sep="\n",
            )
            return table.exit_code
        case _:
            sys.exit(f"Name any of: {', '.join(NAMES)}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
