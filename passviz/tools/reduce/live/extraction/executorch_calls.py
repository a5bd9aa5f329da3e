"""The calls of ExecuTorch and torchao that a script's method may go through. It imports neither."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from passviz.tools.reduce.flow import Form
from passviz.tools.reduce.live.source.names import Names

_PROGRAM = "executorch.exir.program._program"
_QUANTIZE = "torchao.quantization.pt2e.quantize_pt2e"
_CALIBRATE = "module(*args, **kwargs)"


@dataclass(frozen=True)
class Stage:
    """A function, or a method of the edge manager, whose first parameter is the model."""

    path: str  # module:name
    parameters: str  # their names in order, since upstream's wrappers hide them
    takes: Form
    gives: Form
    home: str = ""  # where users import it from; empty for a method
    starts: bool = False  # a model that is saved here needs none of the calls before
    after: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.replace(":", ".").rpartition(".")[2]


_LOWERING = "programs transform_passes partitioner constant_methods compile_config"
STAGES = (
    *(
        Stage(
            f"{_QUANTIZE}:{name}",
            "model quantizer",
            "module",
            "module",
            _QUANTIZE,
            True,
            (_CALIBRATE,),
        )
        for name in ("prepare_pt2e", "prepare_qat_pt2e")
    ),
    Stage(f"{_QUANTIZE}:convert_pt2e", "model", "module", "module", _QUANTIZE),
    Stage(
        f"{_PROGRAM}:to_edge",
        "programs constant_methods compile_config",
        "program",
        "edge",
        "executorch.exir",
        True,
    ),
    Stage(
        f"{_PROGRAM}:to_edge_transform_and_lower",
        _LOWERING,
        "program",
        "edge",
        "executorch.exir",
        True,
    ),
    Stage(f"{_PROGRAM}:EdgeProgramManager.transform", "self", "edge", "edge"),
    Stage(f"{_PROGRAM}:EdgeProgramManager.to_backend", "self", "edge", "edge"),
    Stage(f"{_PROGRAM}:EdgeProgramManager.to_executorch", "self", "edge", "lowered"),
)
AFTER_PASSES = ("partitioner",)
LEFT_OUT = ("constant_methods", "generate_etrecord")  # no pass sees these
MANAGERS: dict[str, Form] = {"EdgeProgramManager": "edge", "ExecutorchProgramManager": "lowered"}


def edge_operator(value: Any, names: Names) -> str | None:
    """The expression for an operator of the edge or backend dialect, or None for anything else."""
    dialect = type(value).__module__.removeprefix("executorch.exir.dialects.").partition("._ops")[0]
    if dialect not in ("edge", "backend"):
        return None
    ops = names.imported("executorch.exir.dialects._ops", "ops", "exir_ops")
    return f"{ops}.{dialect}.{value._op}"
