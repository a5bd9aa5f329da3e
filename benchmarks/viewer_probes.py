"""The parts of benchmarks/viewer.py that need a process of their own."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any


def draw_with_dot(model_path: str) -> None:
    """Print the CPU seconds spent on loading, for the caller to subtract, then draw the graph."""
    import pygraphviz
    import torch
    from torch.fx.passes.graph_drawer import FxGraphDrawer

    module = torch.export.load(model_path).graph_module
    print(time.process_time(), flush=True)
    dot = FxGraphDrawer(module, "model").get_dot_graph().to_string()
    pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")


def printed_bytes(model_path: str) -> int:
    """Return the size of `print(graph)` after every pass, not counting plain-function passes.

    The lowering is also recorded to a trace beside the model, since the largest takes ten minutes.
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
    probes = {probe.__name__: probe for probe in (draw_with_dot, printed_bytes)}
    print(json.dumps(probes[sys.argv[1]](sys.argv[2])))
