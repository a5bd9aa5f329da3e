"""Describes how a trace was recorded, and how its lowering ended."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

StopCause = Literal["user", "timeout", "missing-sdk", "tool", "isolation"]


class Recipe(Struct, frozen=True, omit_defaults=True):
    """Everything that is needed to record again. At most one of model, sample and script is set."""

    model: str | None = None  # an absolute path
    model_sha256: str | None = None
    sample: str | None = None
    script: tuple[str, ...] = ()  # FILE.py or -m MODULE, and its arguments
    backend: str = "xnnpack"
    quantize: bool = False
    passes: tuple[str, ...] = ()  # --pass values, their files absolute
    dialect: Literal["edge", "aten"] = "edge"
    imports: tuple[str, ...] = ()
    directory: str | None = None  # where modules named by --pass and --import are looked for
    switch_file: str | None = None
    file_switches: dict[str, bool] = {}
    option_switches: dict[str, bool] = {}
    versions: dict[str, str] = {}
    calibration: str | None = None  # the absolute path of the samples for `quantize`
    calibration_sha256: str | None = None
    seed: int = 0  # the state from which a script's random generators start
    # Set where the paths and arguments were taken out, and are not on this machine.
    private_key: str | None = None

    @property
    def arguments(self) -> tuple[str, ...]:
        """The script's own arguments."""
        return self.script[2 if self.script[:1] == ("-m",) else 1 :]

    @property
    def title(self) -> str:
        """The name of the model, sample or script, without folders or arguments."""
        if self.script[:1] == ("-m",):
            return " ".join(self.script[:2])
        if path := self.model or next(iter(self.script), None):
            return path.replace("\\", "/").rstrip("/").rpartition("/")[2]
        return f"demo {self.sample}" if self.sample else "recording"


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How a lowering ended. It is the last line of a complete trace."""

    status: Literal["done", "failed", "stopped"]
    seconds: float = 0.0
    message: str = ""
    program_size: int | None = None  # bytes of the .pte; of all together, where there were several
    program_sha256: str | None = None
    stopped_by: StopCause | None = None
    user_files: tuple[str, ...] = ()  # the user's own modules that a script had loaded
    programs: int = 0  # how many ExecuTorch programs were built
