"""Lists the entry points of ExecuTorch and torchao that a flow may call, without importing them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from passviz.tools.reduce.flow import Form
from passviz.tools.reduce.live.source.names import Names

_PROGRAM = "executorch.exir.program._program"
QUANTIZE = "torchao.quantization.pt2e.quantize_pt2e"
_CALIBRATE = "module(*args, **kwargs)"


@dataclass(frozen=True)
class Stage:
    """A function, or a method of the edge manager, whose first parameter is the model."""

    path: str  # module:name
    parameters: str  # their names in order, which upstream's wrappers hide
    takes: Form
    gives: Form
    public_module: str = ""  # where users import it from; empty for a method
    starts: bool = False  # a model that is saved here needs none of the calls before
    after: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.replace(":", ".").rpartition(".")[2]


_LOWERING = "programs transform_passes partitioner constant_methods compile_config"
STAGES = (
    *(
        Stage(
            f"{QUANTIZE}:{name}",
            "model quantizer",
            "module",
            "module",
            QUANTIZE,
            True,
            (_CALIBRATE,),
        )
        for name in ("prepare_pt2e", "prepare_qat_pt2e")
    ),
    Stage(f"{QUANTIZE}:convert_pt2e", "model", "module", "module", QUANTIZE),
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
    """Return the expression for an edge or backend operator, or None for anything else."""
    dialect = type(value).__module__.removeprefix("executorch.exir.dialects.").partition("._ops")[0]
    if dialect not in ("edge", "backend"):
        return None
    ops = names.imported("executorch.exir.dialects._ops", "ops", "exir_ops")
    return f"{ops}.{dialect}.{value._op}"
