"""Chooses the semantics of a graph by the backend that it belongs to."""

from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.semantics.arm import ArmSemantics, has_folded_ops
from passviz.interpret.semantics.base import BackendSemantics, UnknownSemantics
from passviz.interpret.semantics.inductor import INDUCTOR, InductorSemantics
from passviz.interpret.semantics.xnnpack import XnnpackSemantics

_BY_BACKEND: dict[str, type[BackendSemantics]] = {
    "": BackendSemantics,
    INDUCTOR: InductorSemantics,
    "XnnpackBackend": XnnpackSemantics,
    "TOSABackend": ArmSemantics,
    "EthosUBackend": ArmSemantics,
    "VgfBackend": ArmSemantics,
}


def semantics_of(plan: FrozenGraph) -> BackendSemantics:
    # Cortex-M has no delegate, and folds quantization in the method itself, with Arm's pass.
    if not plan.backend and has_folded_ops(plan):
        return ArmSemantics(plan)
    return _BY_BACKEND.get(plan.backend, UnknownSemantics)(plan)
