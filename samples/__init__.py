"""Small models and passes, one story each. `passviz demo NAME` records one.

This table imports no torch. Each sample's module has `program()`, which exports its model.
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
    "fixpoint": Sample("A NeutronEdgePass merges a chain of reshapes, one a turn"),
    "broadcast": Sample(
        "Arm's BroadcastArgsPass inserts a repeat (needs passviz[arm])",
        "ethos-u55",
        quantize=True,
        has_passes=False,
    ),
    "scalar": Sample(
        "Arm's UnsqueezeScalarPlaceholdersPass changes a shape and no edge (needs passviz[arm])",
        "ethos-u55",
        quantize=True,
        has_passes=False,
    ),
    "convnet": Sample(
        "XNNPACK fuses batch norms and activations into convolutions", "xnnpack", has_passes=False
    ),
    "upsample": Sample("XNNPACK's pattern matcher turns two decomposed resizes into two nodes"),
    "upsample-dynamic": Sample("The same pass refuses a resize whose size is dynamic"),
    "subgraphs": Sample("A pass rewrites inside both branches of a cond", "portable"),
    "crash": Sample("A pass trips over a node that an earlier one made"),
    "wrong-numbers": Sample("One of three tidy passes changes the result", "portable"),
    "stale-shape": Sample("A pass changes what a node gives, but not its meta['val']"),
    "never-converges": Sample("Two rules of a fixpoint undo each other until its limit"),
    "missed-fusion": Sample(
        "XNNPACK fuses one relu and leaves its twin alone", "xnnpack", has_passes=False
    ),
    "delegation": Sample(
        "A few ops stay on the CPU and split a model", "xnnpack", has_passes=False
    ),
    "accuracy": Sample(
        "One layer ruins a quantized model", "xnnpack", quantize=True, has_passes=False
    ),
    "compile": Sample(
        "torch.compile fuses one attention and leaves its twin alone (needs a C++ compiler)",
        "inductor",
        has_passes=False,
    ),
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
            "`passviz demo --list` names them all."
        )
    return f"{__name__}.{name.replace('-', '_')}"
