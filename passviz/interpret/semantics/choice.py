"""Which meaning a graph has, by the delegate that it belongs to."""

from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.semantics.arm import ArmSemantics, has_folded_ops
from passviz.interpret.semantics.base import BackendSemantics, UnknownSemantics
from passviz.interpret.semantics.xnnpack import XnnpackSemantics

_BY_DELEGATE: dict[str, type[BackendSemantics]] = {
    "": BackendSemantics,
    "XnnpackBackend": XnnpackSemantics,
    "TOSABackend": ArmSemantics,
    "EthosUBackend": ArmSemantics,
    "VgfBackend": ArmSemantics,
}


def semantics_of(plan: FrozenGraph) -> BackendSemantics:
    # Cortex-M has no delegate, and folds quantization in the method itself, with Arm's pass.
    if not plan.backend and has_folded_ops(plan):
        return ArmSemantics(plan)
    return _BY_DELEGATE.get(plan.backend, UnknownSemantics)(plan)
