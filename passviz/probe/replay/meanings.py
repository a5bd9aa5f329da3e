"""Which meaning a graph has, by the delegate that it belongs to."""

from passviz.probe.plan import Plan
from passviz.probe.replay.arm import ArmMeaning, has_folded_ops
from passviz.probe.replay.meaning import Meaning, UnknownMeaning
from passviz.probe.replay.xnnpack import XnnpackMeaning

_BY_DELEGATE: dict[str, type[Meaning]] = {
    "": Meaning,
    "XnnpackBackend": XnnpackMeaning,
    "TOSABackend": ArmMeaning,
    "EthosUBackend": ArmMeaning,
    "VgfBackend": ArmMeaning,
}


def meaning_of(plan: Plan) -> Meaning:
    # Cortex-M has no delegate, and folds quantization in the method itself, with Arm's pass.
    if not plan.backend and has_folded_ops(plan):
        return ArmMeaning(plan)
    return _BY_DELEGATE.get(plan.backend, UnknownMeaning)(plan)
