"""Runs one lowering in this process, plain or observed, and prints its cost as JSON.

python -m benchmarks.lower_once plain|recorded|printed|observed tuned|untuned RECIPE_JSON
"""

from __future__ import annotations

import gc
import hashlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from functools import partial
from typing import Any

import executorch.exir  # noqa: F401 (imported before the clock starts)
import msgspec
import torch
from torch.fx.passes.graph_transform_observer import GraphTransformObserver
from torch.fx.passes.infra.pass_base import PassBase

import passviz
import passviz.capture.recorder
from benchmarks.measure import Lowering
from passviz.backends import load_backend
from passviz.trace import Recipe
from passviz.worker import flow
from passviz.worker.model import load_program
from passviz.worker.run import Run
from passviz.worker.tuning import collect_less, with_stack_room


@contextmanager
def recorded() -> Iterator[Any]:
    with passviz.record():
        assert Run.active and Run.active.recorder
        recorder = Run.active.recorder
        yield recorder
    if recorder.fault:
        raise recorder.fault


@contextmanager
def printed() -> Iterator[None]:
    def call(original: Any, graph_pass: Any, module: Any) -> Any:
        result = original(graph_pass, module)
        print((result.graph_module if result else module).graph, file=log)
        return result

    with tempfile.TemporaryFile("w") as log:
        _around_each_pass(call)
        yield


@contextmanager
def observed() -> Iterator[None]:
    def call(original: Any, graph_pass: Any, module: Any) -> Any:
        with GraphTransformObserver(module, type(graph_pass).__name__, log_url=folder):
            return original(graph_pass, module)

    with tempfile.TemporaryDirectory() as folder:
        _around_each_pass(call)
        yield


def _around_each_pass(call: Callable[..., Any]) -> None:
    original = PassBase.__call__
    PassBase.__call__ = lambda graph_pass, module: call(original, graph_pass, module)


MODES: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "plain": nullcontext,
    "recorded": recorded,
    "printed": printed,
    "observed": observed,
}


class CollectionTimer:
    """Adds up the garbage collections that happen to start during the recorder's own work."""

    def __init__(self, recorder: Any) -> None:
        self.seconds = self._start = 0.0
        self._thread = recorder._flow.guard.thread
        gc.callbacks.append(self._note)

    def _note(self, phase: str, _: object) -> None:
        if phase == "stop" and self._thread.busy:
            self.seconds += time.perf_counter() - self._start
        self._start = time.perf_counter()


def main(mode: str, tuned: bool, recipe: Recipe) -> None:
    torch.set_num_threads(1)
    load_backend(recipe.backend)
    lower = partial(flow.lower, recipe, load_program(recipe), None)
    if tuned:
        collect_less()
    start = time.process_time()
    with redirect_stdout(sys.stderr), MODES[mode]() as recorder:
        timer = CollectionTimer(recorder) if recorder else None
        pte = with_stack_room(lower) if tuned else lower()
    seconds, own = time.process_time() - start, recorder.own_seconds if recorder else 0
    cost = Lowering(
        seconds, own, timer.seconds if timer else 0, hashlib.sha256(pte or b"").hexdigest()
    )
    print("\n" + msgspec.json.encode(cost).decode())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] == "tuned", msgspec.json.decode(sys.argv[3], type=Recipe))
