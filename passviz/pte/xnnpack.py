"""Reads the ops and the constants of an XNNPACK partition from its blob.

The numbers are those of XNNPACK's schema.fbs in ExecuTorch.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from passviz.pte.flatbuffer import Table
from passviz.pte.program import Delegate, Span

_OPS = """
    Add FullyConnected Softmax Sigmoid StaticTranspose Clamp Conv2d Div StaticResizeBilinear2D
    StaticConstantPad AvgPooling2d Minimum DepthwiseConv2d MaxPooling2d Multiply Subtract Floor
    Convert GlobalAvgPooling2d StaticReshape ArgMaxPooling2d SquareRoot Ceiling Hardswish LeakyReLU
    Maximum Negate Square ELU Abs PReLU Concatenate2 Concatenate3 Concatenate4 StaticSlice
    ScaledDotProductAttention BatchMatrixMultiply Concatenate5 ConvTranspose2d ReciprocalSquareRoot
    Log Gelu Tanh Exp Sin Copy Cos
"""
OP_NAMES = dict(enumerate(_OPS.split(), 1))
_BINARY = ("Add", "Div", "Minimum", "Multiply", "Subtract", "Maximum", "PReLU")
# The fields that hold the ids of an op's weight and bias, or else of its two operands.
_OPERANDS = {
    "FullyConnected": (1, 2),
    **dict.fromkeys(("Conv2d", "DepthwiseConv2d", "ConvTranspose2d"), (16, 17)),
    **dict.fromkeys((*_BINARY, "BatchMatrixMultiply"), (0, 1)),
}
_DTYPES = {
    1: "float32",
    2: "float16",
    **dict.fromkeys((3, 6, 9, 11), "int8"),
    4: "uint8",
    **dict.fromkeys((5, 7, 12), "int32"),
    **dict.fromkeys((8, 10), "int4"),
    14: "bfloat16",
}
_QUANTIZED_VALUE, _PER_CHANNEL, _PER_GROUP = 2, 1, 4
_SCALES = {_PER_CHANNEL: 2, _PER_GROUP: 4}  # the field with the index of the scales


@dataclass(frozen=True)
class XnnpackValue:
    """A tensor of the partition. A convolution's tensors have their channels last."""

    dtype: str
    shape: tuple[int, ...]
    data: Span | None  # None unless it is a constant that the files have
    scales: Span | None
    group_size: int  # how many values share a scale; 0 if a whole channel or tensor does


@dataclass(frozen=True)
class XnnpackOp:
    """One op, as it was serialized. XNNPACK may merge some when it loads them."""

    name: str
    operands: tuple[XnnpackValue, ...]  # only known for the ops that can have a weight


@dataclass(frozen=True)
class XnnpackBlob:
    """The graph of one partition."""

    ops: tuple[XnnpackOp, ...]
    values: tuple[XnnpackValue, ...]
    keys: tuple[str, ...]  # of the constants that are stored as named data
    outputs: int


def read_xnnpack(delegate: Delegate, named_data: Mapping[str, Span]) -> XnnpackBlob | None:
    """Return a delegate's contents, or None if it is not for XNNPACK."""
    blob = delegate.blob
    if blob.part(0, min(blob.size, 8)).read()[4:] != b"XH00":
        return None
    start, size, data_start = struct.unpack("<III", blob.part(10, 12).read())
    graph = Table(blob.part(start, size).read())
    keys, constants = [], []
    for entry in graph.tables(8):
        if key := entry.text(2):
            keys.append(key)
            constants.append(named_data.get(key))
        else:  # early releases kept the constants in the blob
            size = entry.number(1, "Q")
            constants.append(blob.part(data_start + entry.number(0, "Q"), size) if size else None)
    values = {}
    for kind, outer in (each.union(0) for each in graph.tables(2)):
        value = (kind == _QUANTIZED_VALUE and outer.table(0)) or outer
        scheme, quantization = outer.union(1) if value is not outer else (0, outer)
        scales = quantization.number(_SCALES[scheme]) if scheme in _SCALES else 0
        values[value.number(6)] = XnnpackValue(
            _DTYPES.get(value.number(0, "h"), "unknown"),
            value.numbers(2, "I"),
            constants[index] if (index := value.number(3)) else None,
            constants[scales] if scales else None,
            quantization.number(2) if scheme == _PER_GROUP else 0,
        )
    ops = []
    for number, op in (each.union(0) for each in graph.tables(1)):
        name = OP_NAMES.get(number, f"op {number}")
        ids = (op.number(field) for field in _OPERANDS.get(name, ()))
        ops.append(XnnpackOp(name, tuple(values[each] for each in ids if each in values)))
    return XnnpackBlob(tuple(ops), tuple(values.values()), tuple(keys), graph.vector(5)[1])
