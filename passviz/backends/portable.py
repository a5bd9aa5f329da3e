"""No delegate: every operator runs on ExecuTorch's portable kernels."""

from typing import Any

from executorch.exir import to_edge_transform_and_lower
from torch.export import ExportedProgram

from passviz.backends.backend import Backend


def lower(program: ExportedProgram, passes: Any) -> Any:
    return to_edge_transform_and_lower(program, passes).to_executorch()


BACKEND = Backend(lower)
