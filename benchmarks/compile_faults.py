"""Small programs that torch 2.14.1 compiles wrongly: `python -m benchmarks.compile_faults NAME`.

The right answers are model-labelled. Another release may have mended some, so ask `agrees` first.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class LiveFault(NamedTuple):
    """A function, the shapes of its float inputs, and what is to blame."""

    function: Callable[..., Tensor]
    shapes: tuple[tuple[int, ...], ...]
    culprit: str | None  # None where the fault comes after the fx passes
    pattern: str | None = None

    def inputs(self) -> list[Tensor]:
        generator = torch.Generator().manual_seed(1)
        return [torch.randn(shape, generator=generator) for shape in self.shapes]

    def observe(self, function: Callable[..., Tensor]) -> list[Tensor]:
        """All that a caller can see: the result, and the inputs once it has edited the result."""
        inputs = self.inputs()
        return [function(*inputs).mul_(2), *inputs]

    def agrees(self) -> bool:
        torch._dynamo.reset()
        try:
            seen = self.observe(torch.compile(self.function))
        except torch._dynamo.exc.BackendCompilerFailed:
            return False
        pairs = zip(seen, self.observe(self.function), strict=True)
        return all(torch.allclose(*pair, atol=1e-4) for pair in pairs)


def compete_for_inputs(slots: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return (slots @ keys.transpose(-2, -1) / 2.0).softmax(dim=2) @ values


def learnt_temperature(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, heat: Tensor) -> Tensor:
    logits = q @ k.transpose(-2, -1) / heat + bias
    return logits.softmax(-1) @ v


def count_from_a_scalar(x: Tensor) -> Tensor:
    return x * torch.full((), 3.0).cumsum(0)


def drain(queue: Tensor, head: Tensor) -> Tensor:
    snapshot = queue.slice_scatter(head, 0, 0, 2)
    queue.fill_(-1)
    return snapshot


def reinterpret(low: Tensor, high: Tensor) -> Tensor:
    return torch.cat([low.view(torch.int32), high.view(torch.int32)]).view(torch.float32).tanh()


def unit_gain(signal: Tensor) -> Tensor:
    return signal * 1.0


def symmetrize(table: Tensor, rows: Tensor) -> Tensor:
    table[torch.arange(0, 4, 2)] = rows
    return table.sub_(table.flip(0))


_HEADS = ((1, 3, 5, 4),) * 3
FAULTS = {
    "softmax-dim": LiveFault(compete_for_inputs, _HEADS, "pass_pattern_0", "_sfdp_pattern_1"),
    "crash-in-check": LiveFault(
        learnt_temperature, (*_HEADS, (5, 5), ()), "pass_pattern_0", "_sfdp_pattern_5"
    ),
    "crash-in-handler": LiveFault(
        count_from_a_scalar, ((3,),), "pass_pattern_1", "pointless_cumsum_replacement"
    ),
    "reinplace": LiveFault(drain, ((6, 2), (2, 2)), "reinplace_inplaceable_ops"),
    "bitcast": LiveFault(reinterpret, ((4,), (4,)), "sink_cat_after_pointwise"),
    "alias": LiveFault(unit_gain, ((5,),), "constant_fold_uniform_value"),
    "scheduling": LiveFault(symmetrize, ((4, 8), (2, 8)), None),
}

if __name__ == "__main__":
    chosen = FAULTS[sys.argv[1]]
    print(*chosen.observe(torch.compile(chosen.function)), sep="\n")
