"""Runs a .pte on ExecuTorch's runtime, and says whether its results are those of eager."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from passviz.interpret.closeness import Difference, Tolerance, gap
from passviz.interpret.comparison import grid_step
from passviz.interpret.frozen import Op
from passviz.interpret.isolation import isolated
from passviz.interpret.replay import Replay
from passviz.interpret.sizes import memory_format
from passviz.tools.check.live.intended import is_quantized
from passviz.tools.check.live.program.child import RuntimeCall, RuntimeProgram, run_calls
from passviz.tools.check.live.values import SLACK

SECONDS = 300
# Integer kernels round differently from their float reference, and layers accumulate that.
_QUANTIZED_STEPS, _QUANTIZED_SQNR = 2.5, 20.0


class Unavailable(Exception):
    """This machine's runtime lacks what the program needs, which is no fault of the program."""


def execute(program: RuntimeProgram, calls: Sequence[RuntimeCall]) -> list[list[Any]]:
    """Make the calls in one child, and return their outputs. Raises ChildFailed or Unavailable."""
    libraries = sorted(torch.ops.loaded_libraries)
    answer = isolated(partial(run_calls, program, calls, libraries), SECONDS)
    if isinstance(answer, str):
        raise Unavailable(f"the installed runtime has no {answer}")
    return answer


def runtime_inputs(eager: Replay) -> list[Any]:
    """Return eager's inputs, laid out as the program expects them."""
    return list(map(_laid_out, eager.inputs, eager.plan.inputs))


@dataclass(frozen=True)
class OutputComparison:
    """Compares the runtime's outputs with eager's, allowing for the rounding of other kernels."""

    tolerance: Tolerance
    loss: Difference | None = None  # the loss of quantization itself

    def difference(
        self,
        eager: Replay,
        outputs: Sequence[Any],
        count: int | None = None,
        drawn: Container[object] = (),
    ) -> str | None:
        """Return how the last `count` outputs differ. New state comes first, if it is returned.

        The outputs at the `drawn` positions are random, so only their dtype and shape count.
        """
        count = len(eager.outputs) if count is None else count
        if len(outputs) < count:
            return f"{len(outputs)} outputs where eager has {count}"
        for back in range(count, 0, -1):
            pair = [eager.outputs[-back], outputs[-back]]
            if count - back in drawn:
                pair = pytree.tree_map_only(torch.Tensor, torch.zeros_like, pair)
            if found := self.gap(eager, pair[0], pair[1], eager.plan.outputs[-back]):
                return f"in output {count - back}, {found}"
        return None

    def gap(self, eager: Replay, expected: Any, actual: Any, op: Any = None) -> Difference | None:
        if isinstance(expected, int | float) and isinstance(actual, torch.Tensor):
            actual = actual.item()
        tolerance = replace(self.tolerance, precision=eager.precision, slack=SLACK)
        found = gap(expected, actual, tolerance)
        return None if found and self._is_quantization_noise(found, eager, op) else found

    def _is_quantization_noise(self, found: Difference, eager: Replay, output: Any) -> bool:
        if self.tolerance.atol is not None or not is_quantized(eager.plan):
            return False
        floor = min(_QUANTIZED_SQNR, self.loss.sqnr) if self.loss else _QUANTIZED_SQNR
        small = found.largest <= _QUANTIZED_STEPS * grid_step(output, eager)
        return found.is_finite and (small or found.sqnr >= floor)


def _laid_out(value: Any, placeholder: Op) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    if not isinstance(value, torch.Tensor):
        raise Unavailable(f"the runtime's bindings cannot pass a {type(value).__name__}")
    wanted = memory_format(placeholder.meta.get("val", value))
    if wanted is None:
        raise Unavailable(f"the runtime's bindings cannot pass {placeholder.name} in its dim order")
    return value.contiguous(memory_format=wanted)
