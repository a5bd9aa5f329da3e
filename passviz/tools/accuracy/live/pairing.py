"""Pairs the ops of a quantized graph with the corresponding ops of its float graph."""

from __future__ import annotations

import operator
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from functools import cached_property

import torch
from torch import fx

from passviz.interpret.frozen import Op
from passviz.interpret.replay import Replay

_NORM_FOLD_TARGETS = ("conv", "linear")
# Quantization-aware training inserts these ops between a convolution and its batch norm.
_QAT_SCALING_OPS = ("div", "add")
_MOSTLY_ALIGNED = 0.9
# These are layers even if their inputs are fixed, as those of a position embedding are.
_LAYER_OPS = re.compile(r"embedding(_\w+)?|linear|conv(olution|\dd)")


def op_kind(op: Op) -> str:
    """Return the op's base name, such as `add`, ignoring dialect and in-place or copy variants."""
    if op.target is operator.getitem:
        return "getitem"
    return op.operator.partition("::")[2].strip("_").removesuffix("_copy")


def is_quantize(op: Op) -> bool:
    return op_kind(op).startswith("quantize_")


def is_dequantize(op: Op) -> bool:
    return op_kind(op).startswith("dequantize_")


def is_quantization_op(op: Op) -> bool:
    """Return whether the op is an observer, a quantize, a dequantize or a `choose_qparams`."""
    if op.target is operator.getitem:
        return is_quantization_op(op.inputs[0])
    is_choice = op_kind(op).startswith("choose_qparams")
    return op.kind == "call_module" or is_choice or is_quantize(op) or is_dequantize(op)


def source_of(op: Op) -> Op:
    """Return the op that produced this tensor before it was quantized or observed."""
    while op.inputs and is_quantization_op(op):
        op = op.inputs[0]
    return op


class Dataflow:
    """The users of each op in a run's graph, and the ops that depend on its inputs, its state or
    one of its layers. The other ops are constants, or only unpack a weight."""

    def __init__(self, run: Replay) -> None:
        self.plan = plan = run.plan
        self.users: dict[Op, list[Op]] = defaultdict(list)
        self.state = {op: name for op, name in plan.buffers.items() if name in run.written}
        self.varying = {*plan.inputs, *self.state}
        for op in plan.ops:
            for operand in dict.fromkeys(op.inputs):
                if not op_kind(op).startswith(("sym_", "assert")):
                    self.users[operand].append(op)
            if not self.varying.isdisjoint(op.inputs) or _LAYER_OPS.fullmatch(op_kind(op)):
                self.varying.add(op)

    @cached_property
    def computing(self) -> list[Op]:
        """The input-dependent ops in order, excluding those that quantization inserted."""
        calls = (op for op in self.plan.ops if op.kind == "call_function" and op in self.varying)
        return [op for op in calls if not is_quantization_op(op)]


def paired(quantized: Replay, reference: Replay) -> dict[Op, Op]:
    """Map quantized ops to float ops.

    Quantization preserves the order of ops, so the two sequences are aligned as in a text diff.
    """
    ours, theirs = Dataflow(quantized), Dataflow(reference)
    folds = {} if _norms_to_fold(ours) else _norms_to_fold(theirs)
    gone = {op for chain in folds.values() for op in chain}
    left = [op for op in ours.computing if isinstance(quantized.values[op], torch.Tensor)]
    right = [op for op in theirs.computing if isinstance(reference.values[op], torch.Tensor)]
    right = [op for op in right if op not in gone]

    def keys(ops: Sequence[Op], run: Replay, by_module: bool) -> list[Hashable]:
        return [(op_kind(op), run.values[op].shape, by_module and module_of(op)) for op in ops]

    # Module paths distinguish similar layers, unless one of the models was wrapped or renamed.
    aligned = _aligned(keys(left, quantized, True), keys(right, reference, True))
    if len(aligned) < min(len(left), len(right)) * _MOSTLY_ALIGNED:
        unnamed = _aligned(keys(left, quantized, False), keys(right, reference, False))
        aligned = max(aligned, unnamed, key=len)
    pairs = dict(zip(quantized.plan.inputs, reference.plan.inputs, strict=True))
    buffers = {(name, op.held.dtype): op for op, name in theirs.state.items()}
    for op, name in ours.state.items():
        if (name, op.held.dtype) in buffers:
            pairs[op] = buffers[name, op.held.dtype]
    for i, j in aligned:
        pairs[left[i]] = folds[right[j]][-1] if right[j] in folds else right[j]
    return pairs


def _aligned(left: list[Hashable], right: list[Hashable]) -> list[tuple[int, int]]:
    if left == right:
        return [(index, index) for index in range(len(left))]
    blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    return [(i + offset, j + offset) for i, j, size in blocks for offset in range(size)]


def module_of(op: Op | fx.Node) -> str:
    """Return the path of the innermost module that an op comes from."""
    paths = [path for path, _ in op.meta.get("nn_module_stack", {}).values()]
    return paths[-1] if paths else ""


def module_calls(flow: Dataflow) -> dict[tuple[str, int], list[Op]]:
    """Return the ops of each call of each submodule, by its path and the number of the call."""
    calls: dict[str, dict[str, list[Op]]] = defaultdict(lambda: defaultdict(list))
    for op in flow.computing:
        for key, (path, _) in op.meta.get("nn_module_stack", {}).items():
            calls[path][key] += [op] * (not op_kind(op).startswith(("sym_", "assert")))
    return {
        (path, number): ops
        for path, by_key in calls.items()
        for number, ops in enumerate(by_key.values())
        if ops
    }


def _norms_to_fold(flow: Dataflow) -> dict[Op, list[Op]]:
    """Map each op that feeds a batch norm to the chain of ops up to the norm's output."""
    folds = {}
    for op in flow.computing:
        if not op_kind(op).startswith(_NORM_FOLD_TARGETS):
            continue
        chain: list[Op] = []
        while len(users := flow.users[chain[-1] if chain else op]) == 1:
            chain.append(user := users[0])
            if "batch_norm" in op_kind(user):
                firsts = [u for u in flow.users[user] if op_kind(u) == "getitem" and u.args[1] == 0]
                folds[op] = chain + firsts[:1]
                break
            if (
                len(chain) > len(_QAT_SCALING_OPS)
                or op_kind(user) != _QAT_SCALING_OPS[len(chain) - 1]
            ):
                break
    return folds
