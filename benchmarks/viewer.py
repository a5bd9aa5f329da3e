"""Measures the viewer's speed: `python -m benchmarks.viewer [PART... | all]`.

With no part it runs `repaint`. The others record large models first, which takes a quarter of an
hour; delete `benchmarks/.cache/*.passviz` to record them again. Times are CPU times unless a row
says otherwise.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import cache
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from statistics import median

from benchmarks.measure import CACHE, Cost, Table, best_of, run_python
from benchmarks.models import model_path, trace_path
from benchmarks.viewer_terminal import KeyResponse, Terminal
from passviz.analysis.select import find_step
from passviz.render.diagram import DiagramOptions, Scene
from passviz.trace import load
from passviz.trace.saving import without_void_previews

_PROBES = ("-m", "benchmarks.viewer_probes")
_DOT_CAP_SECONDS = 60
_ROUNDS = 4
_KEYS = 12
_INSERTING_PASS = "ClampSomeEdges"


def opening(table: Table) -> None:
    baseline = best_of(3, "-c", "import executorch.exir").cpu_seconds
    for name in ("resnet18", "mobilenet-v3"):
        ours = first_frame(trace_path(name)).cpu_seconds
        table.row(f"first frame of {name} / import executorch.exir", ours, baseline, "s", 0.2)


def dot(table: Table) -> None:
    cost = run_python(
        *_PROBES, "draw_with_dot", model_path("llama-30"), cap_seconds=_DOT_CAP_SECONDS
    )
    drawing = cost.cpu_seconds - float(cost.output.splitlines()[0])
    label = f"first frame, 3,700 nodes / FxGraphDrawer and dot{', cut off' if cost.capped else ''}"
    table.row(label, first_frame(trace_path("llama-30")).cpu_seconds, drawing, "s", 0.05)


def repaint(table: Table) -> None:
    """Compare a key press with a bare Textual repaint. They alternate, to see the same load."""
    ours, bare = [], []
    for _ in range(_ROUNDS):
        ours += next_changes(trace_path("llama-2"))[0]
        terminal = Terminal("-m", "benchmarks.viewer_terminal")
        terminal.wait_for("ready")
        bare += [terminal.press("n") for _ in range(_KEYS)]
        terminal.close()
    _compare(table, "a small transformer / a bare Textual repaint", ours, bare, 2)


def stepping(table: Table) -> None:
    demo, large = CACHE / "demo.passviz", trace_path("llama-300", few_passes=True)
    if not demo.exists():
        run_python("-m", "passviz", "demo", "-o", demo)
    small, passes, rewrites = [], [], []
    for _ in range(_ROUNDS):
        small += next_changes(demo)[0]
        passes += next_changes(large)[0]
        answers, cost = next_changes(large, first="s")
        rewrites += answers
    _compare(table, "pass to pass at 37,000 nodes / the demo", passes, small, 1.5)
    _compare(table, "rewrite to rewrite at 37,000 nodes / the demo", rewrites, small, 1.5)
    torch = run_python("-c", "import torch").megabytes
    table.row("memory after stepping, 37,000 nodes / import torch", cost.megabytes, torch, "MB", 1)


def next_changes(path: Path, first: str = "") -> tuple[list[KeyResponse], Cost]:
    """Open a fresh viewer and press `n` whenever it is idle, until there is no next change."""
    terminal = _opened(path)
    terminal.press(first)
    presses = (terminal.press("n") for _ in range(_KEYS))
    return list(takewhile(lambda each: b"later step" not in each.output, presses)), terminal.close()


def _compare(
    table: Table, what: str, ours: list[KeyResponse], theirs: list[KeyResponse], most: float
) -> None:
    for clock, of in (("wall", attrgetter("wall_ms")), ("CPU", attrgetter("cpu_ms"))):
        medians = median(map(of, ours)), median(map(of, theirs))
        table.row(f"`n` to its last byte, median {clock} time, {what}", *medians, "ms", most)


def scaling(table: Table) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def export(name: str, *options: str) -> Callable[[Path], Cost]:
            output = Path(tempfile.mkdtemp(dir=folder))
            command = ("-m", "passviz", "export", *options)
            return lambda path: run_python(*command, path, "-o", output / f"{path.stem}-{name}")

        jobs: dict[str, Callable[[Path], Cost]] = {
            "opening": first_frame,
            "export to SVG": export("step.svg", "--step", "DecomposeSilu"),
            "export to HTML": export("report.html"),
        }
        for job, run in jobs.items():
            small, large = (run(trace_path(n, few_passes=True)) for n in ("llama-30", "llama-300"))
            label = f"{job}, 37,000 nodes / 3,700"
            table.row(f"time of {label}", large.cpu_seconds, small.cpu_seconds, "s", 12)
            table.row(f"memory of {label}", large.megabytes, small.megabytes, "MB", 12)


def stability(table: Table, model: str = "llama-30") -> None:
    trace = load(trace_path(model, few_passes=True))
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
        written = trace_path(name).read_bytes()
        table.row(label, len(without_void_previews(written)) / 1e6, int(printed) / 1e6, "MB", 0.2)
        table.row(f"{label}, with previews", len(written) / 1e6, int(printed) / 1e6, "MB", None)


def boxes(scene: Scene) -> list[tuple[int, int]]:
    """Return the diagram's boxes in reading order, each as (first node, column)."""
    layers = (layer for layout in scene.layouts() for layer in layout.layers)
    return [(box.members[0], box.column) for layer in layers for box in layer if box.kind == "run"]


@cache
def first_frame(path: Path) -> Cost:
    """Measure `passviz TRACE` from the start of the process until a node's shape is on screen."""
    return min((_opened(path).close() for _ in range(3)), key=lambda cost: cost.cpu_seconds)


def _opened(path: Path) -> Terminal:
    terminal = Terminal("-m", "passviz", path)
    terminal.wait_for("┬", "f32[")
    return terminal


def smoke() -> None:
    presses, _ = next_changes(trace_path("llama-2", few_passes=True))
    assert presses, "`n` did not move the viewer"
    stability(Table(), "llama-2")


PARTS: dict[str, Callable[[Table], None]] = {
    part.__name__: part for part in (repaint, stepping, opening, dot, scaling, stability, size)
}

if __name__ == "__main__":
    chosen = list(PARTS) if sys.argv[1:] == ["all"] else sys.argv[1:] or ["repaint"]
    if not PARTS.keys() >= set(chosen):
        sys.exit(f"The parts are: {', '.join(PARTS)}")
    results = Table()
    for name in chosen:
        PARTS[name](results)
    sys.exit(results.exit_code)
