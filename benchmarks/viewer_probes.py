"""The parts of benchmarks/viewer.py that need a process of their own."""

from __future__ import annotations

import asyncio
import json
import random
import sys
import time
from pathlib import Path
from typing import Any

_KEYS = 300
# Stepping as people do it: mostly onwards, into passes and out again, and sometimes back.
_KEY_MIX = [*"nnnsssoooofp", "backspace", "left"]
_SIZE = (200, 50)


def keys(trace_path: str) -> list[float]:
    """The CPU milliseconds from each key that changes the step to the last frame that it causes."""
    from textual import events

    from passviz.render.theme import load_theme
    from passviz.trace import load
    from passviz.tui.app import PassvizApp
    from passviz.tui.state.runs import Runs

    frames: list[float] = []

    class Timed(PassvizApp):
        CSS_PATH = sys.modules[PassvizApp.__module__].__file__.replace(".py", ".tcss")

        def _display(self, screen: Any, renderable: Any) -> None:
            if renderable is not None:
                renderable.render_segments(self.console)  # which a headless app would skip
                frames.append(time.process_time())

    async def walk() -> list[float]:
        runs = Runs(load(trace_path), None, None, None)
        app, chance, costs = Timed(runs, load_theme("dark")), random.Random(0), []
        async with app.run_test(size=_SIZE) as pilot:
            await pilot.pause()
            while len(costs) < _KEYS:
                key, step = chance.choice(_KEY_MIX), runs.navigator.step
                if step.id > 0.95 * len(runs.navigator.trace.steps):
                    key = "p"
                frames.clear()
                start = time.process_time()
                app.post_message(events.Key(key, key if len(key) == 1 else None))
                await _until_idle()
                if frames and runs.navigator.step.id != step.id:
                    costs.append(1000 * (frames[-1] - start))
        return costs

    return asyncio.run(walk())


async def _until_idle() -> None:
    while True:
        start = time.process_time()
        await asyncio.sleep(0.04)
        if time.process_time() - start < 0.001:
            return


def draw_with_dot(model_path: str) -> None:
    """Prints the CPU seconds spent on loading, which are not the drawer's, and then draws."""
    import pygraphviz
    import torch
    from torch.fx.passes.graph_drawer import FxGraphDrawer

    module = torch.export.load(model_path).graph_module
    print(time.process_time(), flush=True)
    dot = FxGraphDrawer(module, "model").get_dot_graph().to_string()
    pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")


def printed_bytes(model_path: str) -> int:
    """Of `print(graph)` after each pass. Passes that are plain functions are not even counted.

    The same lowering leaves its trace beside the model, since the largest takes ten minutes.
    """
    from torch.fx.passes.infra.pass_base import PassBase

    from passviz.files import replacing
    from passviz.protocol.request import Request
    from passviz.trace import Recipe
    from passviz.worker.model_target import ModelTarget
    from passviz.worker.run import Run

    total, call = 0, PassBase.__call__

    def printing(self: Any, module: Any) -> Any:
        nonlocal total
        result = call(self, module)
        total += len(str((result.graph_module if result else module).graph).encode())
        return result

    PassBase.__call__ = printing
    with replacing(Path(model_path).with_suffix(".passviz")) as scratch, scratch.open("wb") as file:
        request = Request(Recipe(model=model_path))
        Run(request, file, ModelTarget(request)).record()
    return total


if __name__ == "__main__":
    probes = {probe.__name__: probe for probe in (keys, draw_with_dot, printed_bytes)}
    print(json.dumps(probes[sys.argv[1]](sys.argv[2])))
