"""The baseline for a whole command: a plain lowering in a fresh process, including its imports.

It has the same tuning as passviz's worker: `python -m benchmarks.plain RECIPE_JSON`.
"""

from __future__ import annotations

import runpy
import sys
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module

import msgspec

from benchmarks.measure import Cost, run_python
from passviz.trace import Recipe
from passviz.worker.tuning import collect_less, with_stack_room


def plain_cost(recipe: Recipe, *, may_fail: bool = False) -> Cost:
    """Measure a plain lowering. With `may_fail`, one that crashes is timed up to the crash."""
    flags = ["may-fail"] if may_fail else []
    return run_python("-m", "benchmarks.plain", msgspec.json.encode(recipe).decode(), *flags)


def main(recipe: Recipe, may_fail: bool) -> None:
    import torch

    from passviz.backends import load_backend
    from passviz.worker import flow
    from passviz.worker.model import load_program

    torch.set_num_threads(1)
    import_module("executorch.exir")
    if not recipe.script:
        load_backend(recipe.backend)
    collect_less()
    with suppress(Exception) if may_fail else nullcontext():
        if recipe.script:
            sys.argv = list(recipe.script)
            runpy.run_path(sys.argv[0], run_name="__main__")
        else:
            flow.lower(recipe, load_program(recipe))


if __name__ == "__main__":
    recipe = msgspec.json.decode(sys.argv[1], type=Recipe)
    # As in the worker, the larger stack also covers the imports and the loading.
    with_stack_room(partial(main, recipe, "may-fail" in sys.argv[2:]))
