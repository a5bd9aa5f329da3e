"""Small models and passes that each demonstrate one thing. `passviz demo NAME` records one.

This module does not import torch. Each sample's module has `program()`, which exports its model.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from passviz.errors import InputError, did_you_mean
from passviz.trace import Recipe


@dataclass(frozen=True)
class Sample:
    summary: str
    backend: str = "none"
    quantize: bool = False
    has_passes: bool = True  # its module has PASSES, which run as --pass passes do
    dialect: Literal["edge", "aten"] = "edge"


DEFAULT = "tour"
SAMPLES = {
    "tour": Sample(
        "A fixpoint, an inserted node and a shape change, then XNNPACK", "xnnpack", dialect="aten"
    ),
    "fixpoint": Sample("A NeutronEdgePass merges a chain of reshapes, one per iteration"),
    "broadcast": Sample(
        "Arm's BroadcastArgsPass inserts a repeat (needs passviz[arm])",
        "ethos-u55",
        quantize=True,
        has_passes=False,
    ),
    "scalar": Sample(
        "Arm's UnsqueezeScalarPlaceholdersPass changes only a shape (needs passviz[arm])",
        "ethos-u55",
        quantize=True,
        has_passes=False,
    ),
    "convnet": Sample(
        "XNNPACK fuses batch norms and activations into convolutions", "xnnpack", has_passes=False
    ),
    "upsample": Sample("XNNPACK's pattern matcher turns two decomposed resizes into two nodes"),
    "upsample-dynamic": Sample("XNNPACK's pattern matcher fails on a resize with a dynamic size"),
    "subgraphs": Sample("A pass rewrites inside both branches of a cond", "portable"),
    "crash": Sample("A pass crashes on a node that an earlier pass created"),
    "wrong-numbers": Sample("One of three clean-up passes changes the result", "portable"),
    "stale-shape": Sample("A pass changes a node's shape, but not its meta['val']"),
    "never-converges": Sample(
        "Two rules in a fixpoint loop undo each other until the iteration limit"
    ),
    "missed-fusion": Sample("XNNPACK fuses one of two similar relus", "xnnpack", has_passes=False),
    "delegation": Sample(
        "A few ops stay on the CPU and split a model", "xnnpack", has_passes=False
    ),
    "profile": Sample(
        "The CPU ops of a softmax guard slow down attention", "xnnpack", has_passes=False
    ),
    "accuracy": Sample(
        "One layer ruins a quantized model", "xnnpack", quantize=True, has_passes=False
    ),
    "compile": Sample(
        "torch.compile fuses one of two attention blocks (needs a C++ compiler)",
        "inductor",
        has_passes=False,
    ),
    "fuzz": Sample("A pass is right on its model, and `fuzz` finds models on which it is wrong"),
    "size": Sample("A tied weight is stored twice", "xnnpack", has_passes=False),
}


def recipe(name: str = DEFAULT) -> Recipe:
    passes = f"{module_name(name)}:PASSES"
    sample = SAMPLES[name]
    return Recipe(
        sample=name,
        backend=sample.backend,
        quantize=sample.quantize,
        passes=(passes,) if sample.has_passes else (),
        dialect=sample.dialect,
    )


def module_name(name: str) -> str:
    if name not in SAMPLES:
        raise InputError(
            f"There is no sample {name!r}.{did_you_mean(name, SAMPLES)} "
            "`passviz demo --list` lists them."
        )
    return f"{__name__}.{name.replace('-', '_')}"
