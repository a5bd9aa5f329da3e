"""Checks that recording does not change the program that real architectures lower to.

    python -m benchmarks.architectures [NAME...]

Each is exported and saved, then lowered twice, plain and recorded. The programs must be the same
byte for byte, and the recorder must have nothing to report. The models and their traces stay in
`benchmarks/.cache/architectures`, to be opened with passviz. Needs the `benchmarks` extra.
"""

from __future__ import annotations

import hashlib
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import TypeVar

import torch

import passviz
from benchmarks.measure import CACHE
from benchmarks.models import model_path
from passviz.backends import load_backend
from passviz.protocol.request import Request
from passviz.session.sources import fingerprinted
from passviz.trace import Recipe
from passviz.worker import flow
from passviz.worker.forking import do_without_threads
from passviz.worker.model import load_program
from passviz.worker.model_target import ModelTarget
from passviz.worker.run import Run

FOLDER = CACHE / "architectures"
Result = TypeVar("Result")


def save(export: Callable[[], torch.export.ExportedProgram], path: Path) -> None:
    torch.manual_seed(0)
    with torch.no_grad():
        torch.export.save(export(), path)


def plain(recipe: Recipe) -> str:
    return hashlib.sha256(flow.lower(recipe, load_program(recipe)) or b"").hexdigest()


def recorded(recipe: Recipe, path: Path) -> None:
    with path.open("wb") as file:
        Run(Request(recipe), file, ModelTarget(Request(recipe))).record()


def in_fork(work: Callable[..., Result], *arguments: object) -> Result:
    """Call `work` in a forked process. Passes keep state, so two lowerings must not share one."""
    context = multiprocessing.get_context("fork")
    with redirect_stdout(sys.stderr), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(work, *arguments).result()


def check(name: str, model: Path, backend: str, quantize: bool) -> bool:
    """Print the model's row. Return whether the programs are equal and the trace has no notes."""
    trace_path = FOLDER / f"{name}.passviz"
    recipe = fingerprinted(Recipe(model=str(model), backend=backend, quantize=quantize))
    if warm_up := load_backend(backend).warm_up:
        warm_up()
    in_fork(recorded, recipe, trace_path)
    trace = passviz.load(trace_path)
    assert trace.outcome
    try:
        agrees = in_fork(plain, recipe) == trace.outcome.program_sha256
        verdict = "the same" if agrees else f"DIFFERENT {trace.outcome.message}"
    except Exception as error:
        agrees = trace.outcome.status == "failed"
        verdict = f"{'both fail' if agrees else 'ONLY THE PLAIN ONE FAILS'}: {type(error).__name__}"
    cells = (
        name,
        f"{backend}{', quantized' if quantize else ''}",
        trace.sizes(trace.steps[0])[0],
        len(trace.steps),
        verdict,
        " ".join(trace.notes) or "none",
    )
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return agrees and not trace.notes


def smoke() -> None:
    do_without_threads(torch)
    FOLDER.mkdir(parents=True, exist_ok=True)
    assert check("tiny", model_path("tiny"), "portable", quantize=False)


def main(names: list[str]) -> int:
    from benchmarks.architecture_models import ARCHITECTURES

    if not set(names) <= set(ARCHITECTURES):
        sys.exit(f"Name any of: {', '.join(ARCHITECTURES)}")
    do_without_threads(torch)
    FOLDER.mkdir(parents=True, exist_ok=True)
    print("| model | backend | nodes | steps | program | notes |\n|---|---|---|---|---|---|")
    results = []
    for name in names or ARCHITECTURES:
        export, backend, quantize = ARCHITECTURES[name]
        model = FOLDER / f"{name}.pt2"
        in_fork(save, export, model)
        results.append(check(name, model, backend, quantize))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
