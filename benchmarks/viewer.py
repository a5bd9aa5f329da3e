"""The viewer on large graphs: `python -m benchmarks.viewer [PART...]`.

Times are CPU times. The first run records the models, which takes a good while; delete
`benchmarks/.cache/*.passviz` to record them again.
"""

from __future__ import annotations

import json
import os
import pty
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

from benchmarks.measure import CACHE, ROOT, Cost, Table, best_of, percentile, reap, run_python
from benchmarks.models import model_path, trace_path
from passviz.analysis.select import find_step
from passviz.render.diagram import DiagramOptions, Scene
from passviz.trace import load

_PROBES = ("-m", "benchmarks.viewer_probes")
_DOT_CAP_SECONDS = 60
_FRAME_CAP_SECONDS = 120
_INSERTING_PASS = "ClampSomeEdges"


def opening(table: Table) -> None:
    yardstick = best_of(3, "-c", "import executorch.exir").cpu_seconds
    for name in ("resnet18", "mobilenet-v3"):
        ours = first_frame(trace_path(name)).cpu_seconds
        table.row(f"first frame of {name} / import executorch.exir", ours, yardstick, "s", 0.2)


def dot(table: Table) -> None:
    cost = run_python(
        *_PROBES, "draw_with_dot", model_path("llama-30"), cap_seconds=_DOT_CAP_SECONDS
    )
    drawing = cost.cpu_seconds - float(cost.output.splitlines()[0])
    label = f"first frame, 3,700 nodes / FxGraphDrawer and dot{', cut off' if cost.capped else ''}"
    table.row(label, first_frame(trace_path("llama-30")).cpu_seconds, drawing, "s", 0.05)


def stepping(table: Table) -> None:
    demo = CACHE / "demo.passviz"
    if not demo.exists():
        CACHE.mkdir(exist_ok=True)
        run_python("-m", "passviz", "demo", "-o", demo)

    def slowest(walk: Cost) -> float:
        return percentile(json.loads(walk.output), 95)

    small, medium, large = (
        run_python(*_PROBES, "keys", path)
        for path in (demo, trace_path("llama-30"), trace_path("llama-300", few_passes=True))
    )
    table.row("key to frame, p95, 3,700 nodes / the demo", slowest(medium), slowest(small), "ms", 2)
    table.row("key to frame, p95, 37,000 nodes / the demo", slowest(large), slowest(small), "ms", 5)
    torch = run_python("-c", "import torch").megabytes
    table.row("memory after stepping, 37,000 nodes / import torch", large.megabytes, torch, "MB", 1)


def scaling(table: Table) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def export(name: str, *options: str) -> Callable[[Path], Cost]:
            output = Path(tempfile.mkdtemp(dir=folder))
            command = ("-m", "passviz", "export", *options)
            return lambda path: run_python(*command, path, "-o", output / f"{path.stem}-{name}")

        jobs = {
            "opening": first_frame,
            "export to SVG": export("step.svg", "--step", "DecomposeSilu"),
            "export to HTML": export("report.html"),
        }
        for job, run in jobs.items():
            small, large = (run(trace_path(n, few_passes=True)) for n in ("llama-30", "llama-300"))
            label = f"{job}, 37,000 nodes / 3,700"
            table.row(f"time of {label}", large.cpu_seconds, small.cpu_seconds, "s", 12)
            table.row(f"memory of {label}", large.megabytes, small.megabytes, "MB", 12)


def stability(table: Table) -> None:
    trace = load(trace_path("llama-30", few_passes=True))
    inside = trace.descendants(find_step(trace, _INSERTING_PASS))
    for width in (44, 130):
        counts = []
        for step in (step for step in inside if step.kind == "rewrite"):
            old, new = (
                boxes(Scene(trace, step, None, side, DiagramOptions(width)))
                for side in (True, False)
            )
            kept = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
            counts.append((len(old) - sum(block.size for block in kept), len(old)))
        label = f"boxes moved by one insertion, worst of {len(counts)}, {width} cells wide / all"
        table.row(label, *max(counts), "boxes", 0.01)


def size(table: Table) -> None:
    for name in ("resnet18", "llama-30"):
        printed = run_python(*_PROBES, "printed_bytes", model_path(name)).output.splitlines()[-1]
        label = f"trace of {name} / print(graph) after each pass"
        table.row(label, trace_path(name).stat().st_size / 1e6, int(printed) / 1e6, "MB", 0.2)


def boxes(scene: Scene) -> list[tuple[int, int]]:
    """In reading order, each as its first node and its column."""
    layers = (layer for layout in scene.layouts() for layer in layout.layers)
    return [(box.members[0], box.column) for layer in layers for box in layer if box.kind == "run"]


@cache
def first_frame(path: Path) -> Cost:
    return min((_open_in_a_terminal(path) for _ in range(3)), key=lambda cost: cost.cpu_seconds)


def _open_in_a_terminal(path: Path) -> Cost:
    """`passviz TRACE` from the start of the process until a node's shape is on the screen."""
    terminal, device = pty.openpty()
    start, screen = time.perf_counter(), b""
    process = subprocess.Popen(
        [sys.executable, "-m", "passviz", str(path)],
        cwd=ROOT,
        env=os.environ | {"TERM": "xterm-256color", "COLUMNS": "200", "LINES": "50"},
        stdin=device,
        stdout=device,
        stderr=device,
        start_new_session=True,
    )
    os.close(device)
    try:
        while "┬".encode() not in screen or b"f32[" not in screen:
            if not select.select([terminal], [], [], _FRAME_CAP_SECONDS)[0]:
                raise TimeoutError(f"{path} showed no graph")
            screen += os.read(terminal, 1 << 16)
    finally:
        os.kill(process.pid, signal.SIGKILL)
        cost = reap(process, start)
        os.close(terminal)
    return cost


PARTS = {part.__name__: part for part in (opening, dot, stepping, scaling, stability, size)}

if __name__ == "__main__":
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(f"The parts are: {', '.join(PARTS)}")
    results = Table()
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen](results)
    sys.exit(results.exit_code)
