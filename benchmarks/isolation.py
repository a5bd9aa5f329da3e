"""Measures what isolation adds to `passviz check` on a script.

    python -m benchmarks.isolation

The baseline is the same command with neither mounts nor a write guard. It runs in a folder that
holds only the script, so its private copy costs next to nothing. Times are wall time, because a
worker's CPU time is not its parent's, and the two sides alternate on an idle machine.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.measure import Table

_SCRIPT = """
import pathlib, torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

blocks = [torch.nn.Sequential(torch.nn.Conv2d(64, 64, 3), torch.nn.ReLU()) for _ in range({blocks})]
program = torch.export.export(torch.nn.Sequential(*blocks).eval(), (torch.randn(1, 64, 32, 32),))
edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
pathlib.Path("model.pte").write_bytes(edge.to_executorch().buffer)
"""
_MECHANISMS = {"overlays": "", "private copy and write guard": "copy"}
_PROJECT_FILES = 3_000  # more than a private copy takes


def check_seconds(mechanism: str, blocks: int, files: int) -> float:
    """Run `check` in a new project folder, and raise if it fails or leaves the program there."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "export.py").write_text(_SCRIPT.format(blocks=blocks))
        for number in range(files):
            file = folder / f"package{number // 50}" / f"module{number}.py"
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(b"#" * 8_000)
        command = [sys.executable, "-m", "passviz", "check", "export.py"]
        environment = os.environ | {"PASSVIZ_ISOLATION": mechanism}
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        if (folder / "model.pte").exists():
            raise RuntimeError("the script's program was written for real")
        return seconds


def smoke() -> None:
    check_seconds("copy", blocks=1, files=100)


def main() -> int:
    table = Table()
    baseline = partial(check_seconds, "unguarded", 8, 0)
    for label, mechanism in _MECHANISMS.items():
        isolated = partial(check_seconds, mechanism, 8, _PROJECT_FILES)
        pairs = [(isolated(), baseline()) for _ in range(int(os.environ.get("REPEATS", 3)))]
        table.spread(f"check with {label}", [(ours, plain) for ours, plain in pairs], "s", 1.10)
    return table.exit_code


if __name__ == "__main__":
    sys.exit(main())
