"""The yardstick for a whole command: a plain lowering in a fresh process, with its imports.

It has the same tuning as passviz's worker: `python -m benchmarks.plain RECIPE_JSON`.
"""

from __future__ import annotations

import runpy
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module

import msgspec

from benchmarks.measure import Cost, run_python
from passviz.trace import Recipe


def plain_cost(recipe: Recipe, *, may_fail: bool = False) -> Cost:
    """`may_fail` is for a lowering with a planted fault, which is timed as far as it goes."""
    words = [msgspec.json.encode(recipe).decode(), *["may-fail"] * may_fail]
    return run_python("-m", "benchmarks.plain", *words)


def main(recipe: Recipe, may_fail: bool) -> None:
    import torch

    from passviz.backends import load_backend
    from passviz.worker import flow
    from passviz.worker.model import load_program
    from passviz.worker.tuning import collect_less, with_stack_room

    torch.set_num_threads(1)
    import_module("executorch.exir")
    if recipe.script:
        sys.argv = list(recipe.script)
    else:
        load_backend(recipe.backend)
    collect_less()
    with suppress(*[Exception] * may_fail):
        if recipe.script:
            with_stack_room(partial(runpy.run_path, sys.argv[0], run_name="__main__"))
        else:
            with_stack_room(partial(flow.lower, recipe, load_program(recipe)))


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Recipe), "may-fail" in sys.argv[2:])
