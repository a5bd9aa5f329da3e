"""One lowering in this process, watched in one of several ways. Prints its CPU seconds and hash.

python -m benchmarks.lower_once WAY RECIPE_JSON
"""

from __future__ import annotations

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

from passviz.backends import load_backend
from passviz.capture.recorder import Recorder
from passviz.trace import Recipe
from passviz.trace.writer import TraceWriter
from passviz.worker import flow
from passviz.worker.model import load_program
from passviz.worker.tuning import collect_less, with_stack_room


@contextmanager
def recorded(program: Any) -> Iterator[Any]:
    """As the worker does it."""
    collect_less()
    with tempfile.TemporaryFile() as file, Recorder(TraceWriter(file, Recipe())) as recorder:
        recorder.follow(program)
        yield recorder
    if recorder.fault:
        raise recorder.fault


@contextmanager
def printed(program: Any) -> Iterator[None]:
    def call(original: Any, graph_pass: Any, module: Any) -> Any:
        result = original(graph_pass, module)
        print((result.graph_module if result else module).graph, file=log)
        return result

    with tempfile.TemporaryFile("w") as log:
        _around_each_pass(call)
        yield


@contextmanager
def observed(program: Any) -> Iterator[None]:
    def call(original: Any, graph_pass: Any, module: Any) -> Any:
        with GraphTransformObserver(module, type(graph_pass).__name__, log_url=folder):
            return original(graph_pass, module)

    with tempfile.TemporaryDirectory() as folder:
        _around_each_pass(call)
        yield


def _around_each_pass(call: Callable[..., Any]) -> None:
    original = PassBase.__call__
    PassBase.__call__ = lambda graph_pass, module: call(original, graph_pass, module)


WAYS: dict[str, Callable[[Any], AbstractContextManager[Any]]] = {
    "plain": lambda program: nullcontext(),
    "recorded": recorded,
    "printed": printed,
    "observed": observed,
}


def main(way: str, recipe: Recipe) -> None:
    torch.set_num_threads(1)
    load_backend(recipe.backend)
    program = load_program(recipe)
    start = time.process_time()
    with redirect_stdout(sys.stderr), WAYS[way](program) as recorder:
        lower = partial(flow.lower, recipe, program, recorder)
        pte = with_stack_room(lower) if recorder else lower()
    own = recorder.own_seconds if recorder else 0
    print(f"\n{time.process_time() - start} {own} {hashlib.sha256(pte or b'').hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1], msgspec.json.decode(sys.argv[2], type=Recipe))
