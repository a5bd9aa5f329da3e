"""Formats sizes, parts and tensors for the text, the JSON and the pictures."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.analysis.subgraphs import graph_path
from passviz.render.labels import value_text
from passviz.tools.size.memory import LiveTensor
from passviz.tools.size.parts import FilePart
from passviz.trace import Step, Trace, Value

_UNITS = ("kB", "MB", "GB", "TB")


def bytes_text(count: int) -> str:
    """Format a size to three significant figures, in powers of 1000."""
    if count < 1000:
        return f"{count} B"
    size = float(count)
    for unit in _UNITS:
        size /= 1000
        if size < 999.5:
            return f"{size:#.3g}".removesuffix(".") + f" {unit}"
    return f"{size:,.0f} {_UNITS[-1]}"


def share_text(part: int, whole: int) -> str:
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def first_of(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else "".join(names)


def part_where(trace: Trace, part: FilePart) -> str:
    """Return where a part belongs, such as `forward/partition 0`, with its .ptd file if any."""
    graphs = first_of([graph_path(trace, graph) for graph in part.graphs])
    return ", ".join(filter(None, (graphs, part.file))) or ".pte"


def tensor_value(tensor: LiveTensor) -> str:
    return value_text(Value(tensor.planned.dtype, tensor.planned.shape))


def step_text(step: Step) -> str:
    return f"{step.name} (step {step.id})"
