"""Runs a .pte on ExecuTorch's runtime, and says whether its results are those of eager."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import torch

from passviz.interpret.closeness import Difference, Tolerance, gap
from passviz.interpret.divergence import grid_step, precision
from passviz.interpret.frozen import Op
from passviz.interpret.isolation import isolated
from passviz.interpret.replay import Replay
from passviz.interpret.sizes import memory_format
from passviz.tools.check.live.values import is_quantized

SECONDS = 300
_SLACK = 10.0  # other kernels sum in other orders, over the whole model
# Integer kernels round otherwise than their float reference, and layers pile that up.
_QUANTIZED_STEPS, _QUANTIZED_SQNR = 2.5, 20.0


class Unavailable(Exception):
    """This machine's runtime lacks what the program needs, which says nothing against it."""


def execute(
    pte: bytes,
    eager: Replay,
    calls: int = 1,
    backends: Iterable[str] = (),
    operators: Iterable[str] = (),
    name: str = "forward",
) -> list[list[Any]]:
    """The outputs of each call on eager's inputs. Raises ChildFailed, or Unavailable if one of
    the `backends` or `operators` is not registered."""
    inputs = list(map(_laid_out, eager.inputs, eager.plan.inputs))

    def work() -> str | list[list[Any]]:
        import_module("executorch.extension.pybindings.portable_lib")
        import_module("executorch.kernels.quantized")
        runtime = import_module("executorch.runtime").Runtime.get()
        for backend in backends:
            if not runtime.backend_registry.is_available(backend):
                return backend
        if lacking := set(operators) - runtime.operator_registry.operator_names:
            return f"kernel for {min(lacking)}"
        method = runtime.load_program(pte).load_method(name)
        return [_copies(method.execute(_copies(inputs))) for _ in range(calls)]

    answer = isolated(work, SECONDS)
    if isinstance(answer, str):
        raise Unavailable(f"the installed runtime has no {answer}")
    return answer


@dataclass(frozen=True)
class OutputComparison:
    """Holds the runtime's outputs against eager's, allowing for other kernels' rounding."""

    tolerance: Tolerance
    loss: Difference | None = None  # quantization's own

    def difference(
        self, eager: Replay, outputs: Sequence[Any], count: int | None = None
    ) -> str | None:
        """Compares the last `count` outputs: new state comes first, and is not always returned."""
        count = len(eager.outputs) if count is None else count
        if len(outputs) < count:
            return f"{len(outputs)} outputs where eager has {count}"
        tolerance = replace(self.tolerance, precision=precision(eager), slack=_SLACK)
        for back in range(count, 0, -1):
            expected, actual = eager.outputs[-back], outputs[-back]
            if isinstance(expected, int | float) and isinstance(actual, torch.Tensor):
                actual = actual.item()
            found = gap(expected, actual, tolerance)
            if found and not self._is_quantization_noise(found, eager, eager.plan.outputs[-back]):
                return f"in output {count - back}, {found}"
        return None

    def _is_quantization_noise(self, found: Difference, eager: Replay, output: Any) -> bool:
        if self.tolerance.atol is not None or not is_quantized(eager.plan):
            return False
        floor = min(_QUANTIZED_SQNR, self.loss.sqnr) if self.loss else _QUANTIZED_SQNR
        small = found.largest <= _QUANTIZED_STEPS * grid_step(output, eager)
        return found.is_finite and (small or found.sqnr >= floor)


def _laid_out(value: Any, placeholder: Op) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    wanted = memory_format(placeholder.meta.get("val", value))
    if wanted is None:
        raise Unavailable(f"the runtime's bindings cannot pass {placeholder.name} in its dim order")
    return value.contiguous(memory_format=wanted)


def _copies(values: Iterable[Any]) -> list[Any]:
    return [v.detach().clone() if isinstance(v, torch.Tensor) else v for v in values]
