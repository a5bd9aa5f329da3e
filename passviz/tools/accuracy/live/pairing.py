"""Finds, for the ops of a quantized graph, the ops of its float graph that give the same tensor."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from functools import cached_property

import torch

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import Replay

_FOLDS_A_NORM = ("conv", "linear")
# What stands between a convolution and its norm in quantization-aware training.
_SCALES_A_FOLD = ("div", "add")


def kind_of(op: Op) -> str:
    """Such as `add`, in any dialect, and whether it is in place or copies."""
    if op.target is operator.getitem:
        return "getitem"
    return op.operator.partition("::")[2].strip("_").removesuffix("_copy")


def is_quantize(op: Op) -> bool:
    return kind_of(op).startswith("quantize_")


def is_dequantize(op: Op) -> bool:
    return kind_of(op).startswith("dequantize_")


def serves_quantization(op: Op) -> bool:
    """An observer, a quantize or dequantize op, or one that chooses their scales."""
    if op.target is operator.getitem:
        return serves_quantization(op.inputs[0])
    is_choice = kind_of(op).startswith("choose_qparams")
    return op.kind == "call_module" or is_choice or is_quantize(op) or is_dequantize(op)


def source_of(op: Op) -> Op:
    """The op whose tensor this is, before it was quantized or observed."""
    while op.inputs and serves_quantization(op):
        op = op.inputs[0]
    return op


class Dataflow:
    """Who reads what in a frozen graph, and which of its ops depend on the inputs."""

    def __init__(self, plan: FrozenGraph) -> None:
        self.plan = plan
        self.users: dict[Op, list[Op]] = defaultdict(list)
        self.varying = set(plan.inputs)
        for op in plan.ops:
            for operand in dict.fromkeys(op.inputs):
                if not kind_of(op).startswith(("sym_", "assert")):
                    self.users[operand].append(op)
            if not self.varying.isdisjoint(op.inputs):
                self.varying.add(op)

    @cached_property
    def computing(self) -> list[Op]:
        """The model's own ops on its inputs, in order."""
        calls = (op for op in self.plan.ops if op.kind == "call_function" and op in self.varying)
        return [op for op in calls if not serves_quantization(op)]


def paired(quantized: Replay, reference: Replay) -> dict[Op, Op]:
    """Quantizing keeps the ops in their order, so the two sequences are aligned as a diff is."""
    ours, theirs = Dataflow(quantized.plan), Dataflow(reference.plan)
    folds = {} if _norms_to_fold(ours) else _norms_to_fold(theirs)
    gone = {op for chain in folds.values() for op in chain}
    left = [op for op in ours.computing if isinstance(quantized.values[op], torch.Tensor)]
    right = [op for op in theirs.computing if isinstance(reference.values[op], torch.Tensor)]
    right = [op for op in right if op not in gone]

    def keys(ops: Sequence[Op], run: Replay, by_module: bool) -> list[Hashable]:
        return [(kind_of(op), run.values[op].shape, by_module and _module_of(op)) for op in ops]

    # Module paths tell like layers apart, unless one of the models was wrapped or renamed.
    alignments = (
        _aligned(keys(left, quantized, by), keys(right, reference, by)) for by in (True, False)
    )
    pairs = dict(zip(quantized.plan.inputs, reference.plan.inputs, strict=True))
    for i, j in max(alignments, key=len):
        pairs[left[i]] = folds[right[j]][-1] if right[j] in folds else right[j]
    return pairs


def _aligned(left: list[Hashable], right: list[Hashable]) -> list[tuple[int, int]]:
    if left == right:
        return [(index, index) for index in range(len(left))]
    blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    return [(i + offset, j + offset) for i, j, size in blocks for offset in range(size)]


def _module_of(op: Op) -> str:
    paths = [path for path, _ in op.meta.get("nn_module_stack", {}).values()]
    return paths[-1] if paths else ""


def _norms_to_fold(flow: Dataflow) -> dict[Op, list[Op]]:
    """For each op that a batch norm follows, the ops up to the norm's result."""
    folds = {}
    for op in flow.computing:
        if not kind_of(op).startswith(_FOLDS_A_NORM):
            continue
        chain: list[Op] = []
        while len(users := flow.users[chain[-1] if chain else op]) == 1:
            chain.append(user := users[0])
            if "batch_norm" in kind_of(user):
                firsts = [u for u in flow.users[user] if kind_of(u) == "getitem" and u.args[1] == 0]
                folds[op] = chain + firsts[:1]
                break
            if len(chain) > len(_SCALES_A_FOLD) or kind_of(user) != _SCALES_A_FOLD[len(chain) - 1]:
                break
    return folds
