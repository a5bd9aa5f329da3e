"""Measures what `passviz.apply_switches` adds to the CPU time of a lowering.

    python -m benchmarks.apply_switches

Both sides run in this process, in alternating order, after a lowering that warms it up. The switch
leaves its pass on, so that both do the same work.
"""

from __future__ import annotations

import gc
import os
import sys
import time
from contextlib import AbstractContextManager, nullcontext

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

import passviz
from benchmarks.measure import Table
from benchmarks.models import model_path

_SWITCH = "FuseActivationPass:on"


def lowered(model: str, block: AbstractContextManager[None]) -> tuple[float, bytes]:
    """Return the CPU seconds of one lowering inside `block`, and its program."""
    program = torch.export.load(model_path(model))
    gc.collect()
    start = time.process_time()
    with block:
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        buffer = edge.to_executorch().buffer
    return time.process_time() - start, buffer


def pair(model: str, order: int) -> tuple[float, float]:
    """Return the seconds with and without the block. An `order` of -1 runs the plain side first."""
    blocks: list[AbstractContextManager[None]] = [passviz.apply_switches(_SWITCH), nullcontext()]
    (ours, program), (plain, expected) = [lowered(model, block) for block in blocks[::order]][
        ::order
    ]
    if program != expected:
        raise RuntimeError("a switch that is on changed the program")
    return ours, plain


def smoke() -> None:
    pair("tiny", 1)


def main() -> int:
    model, table = sys.argv[1] if sys.argv[1:] else "mobilenet-v3", Table()
    pair("tiny", 1)
    pairs = [pair(model, (-1) ** n) for n in range(int(os.environ.get("REPEATS", 10)))]
    table.spread(f"lowering {model} with apply_switches", pairs, "s", 1.02)
    return table.exit_code


if __name__ == "__main__":
    sys.exit(main())
