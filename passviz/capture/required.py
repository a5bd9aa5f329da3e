"""The passes that `ALL: off` leaves on, because some model cannot be lowered without them."""

from __future__ import annotations

_XNNPACK = {
    "ChannelsLastTaggedReshapePass",
    "Conv1dUnsqueezePass",
    "DecomposeBatchNorm",
    "DecomposeConcatenate",
    "DimOrderOpsRevertPass",
    "FuseActivationPass",
    "InsertPadQDQPass",
    "RemoveRedundantCopyPass",
}


def is_required(name: str, subject: object) -> bool:
    """`subject` is the pass object or function."""
    return name in _XNNPACK or _module_of(subject).startswith("executorch.exir.")


def _module_of(subject: object) -> str:
    return getattr(subject, "__module__", None) or ""
