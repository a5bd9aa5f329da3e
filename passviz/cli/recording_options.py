"""Defines the options for recording a model or a script, and turns them into a request."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any, Literal

import click
from msgspec.structs import replace

from passviz.cli.options import FILE, Command
from passviz.cli.output import note
from passviz.cli.script_arguments import SCRIPT_ARGS
from passviz.errors import InputError
from passviz.protocol.backends import BUILT_IN, backend_names, find_backend
from passviz.protocol.request import Request
from passviz.session.recipes import absolute_pass
from passviz.session.sources import sha256_of
from passviz.switches import Switches, SwitchFile, parse_option, read_switch_file
from passviz.trace import Recipe


@dataclass(frozen=True)
class RecordingOptions:
    """The options as they were typed. None or an empty value means that one was not given."""

    backend: str | None = None
    quantize: bool = False
    passes: tuple[str, ...] = ()
    dialect: Literal["edge", "aten"] | None = None
    imports: tuple[str, ...] = ()
    switch_file: Path | None = None
    switch: tuple[str, ...] = ()
    timeout: float | None = None
    verbose: bool = False
    fusion_result: Path | None = None
    method: str | None = None
    is_module: bool = False
    script_args: tuple[str, ...] = ()
    calibration: Path | None = None
    force: bool = False

    @property
    def given(self) -> list[str]:
        """The flags that were given, and that apply only while recording."""
        unset = RecordingOptions()
        return [
            flag
            for name, flag in _RECORDING_FLAGS.items()
            if getattr(self, name) != getattr(unset, name)
        ]

    def for_a_trace(self) -> RecordingOptions:
        return RecordingOptions(
            fusion_result=self.fusion_result, method=self.method, force=self.force
        )

    def request(self, base: Recipe) -> Request:
        """Return the request for `base`, with these options added to it or overriding it."""
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise InputError(f"--timeout {self.timeout:g} is no time limit. Give seconds, above 0.")
        if base.script and (flags := [flag for flag in self.given if flag in _FLOW_FLAGS]):
            raise InputError(
                f"A script does its own lowering, so {' and '.join(flags)} cannot apply. If that "
                "is meant for the script, put it after --."
            )
        switches = _load_switches(self.switch_file, self.switch)
        recipe = replace(
            base,
            backend=find_backend(self.backend)[0].name if self.backend else base.backend,
            quantize=self.quantize or base.quantize or self.calibration is not None,
            passes=(*base.passes, *map(absolute_pass, self.passes)),
            dialect=self.dialect or base.dialect,
            imports=(*base.imports, *self.imports),
            directory=base.directory or str(Path.cwd()),
            switch_file=switches.file_name or base.switch_file,
            file_switches={**base.file_switches, **switches.file},
            option_switches={**base.option_switches, **switches.option},
        )
        if self.calibration:
            samples = samples_path(self.calibration)
            recipe = replace(
                recipe, calibration=samples, calibration_sha256=sha256_of(Path(samples))
            )
        return Request(recipe, timeout=self.timeout, method=self.method)


def samples_path(file: Path) -> str:
    """Return the absolute path of a file of samples. Raises InputError if it does not exist."""
    if not file.is_file():
        raise InputError(
            f"There is no file {file}. Save the samples first: torch.save([(x1,), (x2,)], FILE)."
        )
    return str(file.absolute())


def _load_switches(file: Path | None, option: tuple[str, ...]) -> Switches:
    entries = parse_option(option)
    read = read_switch_file(file) if file else SwitchFile()
    for text in read.notes:
        note(text)
    return Switches(read.entries, entries, str(file.absolute()) if file else None)


def recording_options(command: Command) -> Command:
    """Add the options for recording a model or script, and pass them as `options`."""
    options = (
        *_SCRIPT_OPTIONS,
        *_LOWERING_OPTIONS,
        *_SWITCH_OPTIONS,
        *_RUN_OPTIONS,
        _VERBOSE_OPTION,
    )
    return _with(_gathering(command), *options)


def program_options(command: Command) -> Command:
    """Add only the options that apply under `passviz run`, and pass them as `options`."""
    return _with(_gathering(command), *_SWITCH_OPTIONS, *_RUN_OPTIONS)


def _gathering(command: Command) -> Command:
    @wraps(command)
    def gathered(**given: Any) -> Any:
        ours = {f.name: given.pop(f.name) for f in fields(RecordingOptions) if f.name in given}
        script_args = click.get_current_context().meta.get(SCRIPT_ARGS, ())
        return command(options=RecordingOptions(**ours, script_args=script_args), **given)

    return gathered


def _with(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


_RECORDING_FLAGS = {
    "backend": "--backend",
    "quantize": "--quantize",
    "calibration": "--calibration",
    "passes": "--pass",
    "dialect": "--dialect",
    "imports": "--import",
    "switch_file": "--fusion-switch-file",
    "switch": "--switch",
    "timeout": "--timeout",
}
_FLOW_FLAGS = ("--backend", "--quantize", "--calibration", "--pass", "--dialect", "--import")
_SCRIPT_OPTIONS = (
    click.option(
        "-m",
        "is_module",
        is_flag=True,
        help="SOURCE is a module, as for `python -m`. A script's own arguments go after --.",
    ),
    click.option("--method", metavar="NAME", help="Look at this method only."),
)
_LOWERING_OPTIONS = (
    click.option(
        "--backend",
        metavar="B",
        shell_complete=lambda ctx, _, typed: [n for n in backend_names() if n.startswith(typed)],
        help=f"{', '.join(BUILT_IN)} (only your passes). The default is xnnpack.",
    ),
    click.option("--quantize", is_flag=True, help="Run the backend's quantizer first."),
    click.option(
        "--calibration",
        type=FILE,
        metavar="FILE",
        help="A list of samples, saved with torch.save, to calibrate on. Implies --quantize.",
    ),
    click.option(
        "--pass",
        "passes",
        metavar="FILE.py:NAME",
        multiple=True,
        help="Your own pass, or module:NAME. Add @before:PASS or @after:PASS to run it inside "
        "the pipeline. Repeatable.",
    ),
    click.option(
        "--dialect",
        type=click.Choice(["edge", "aten"], case_sensitive=False),
        help="Run your passes on the edge graph (the default), or on the graph as exported.",
    ),
    click.option(
        "--import",
        "imports",
        metavar="MODULE",
        multiple=True,
        help="Import this first, for custom ops. Repeatable.",
    ),
)
_SWITCH_OPTIONS = (
    click.option(
        "--fusion-switch-file",
        "switch_file",
        type=FILE,
        metavar="FILE",
        help="Turn passes on and off as this file says.",
    ),
    click.option(
        "--switch",
        metavar="'A:off;B:on'",
        multiple=True,
        help="Turn passes on and off, overriding the switch file. Repeatable.",
    ),
)
_RUN_OPTIONS = (
    click.option(
        "--fusion-result",
        type=FILE,
        metavar="FILE",
        help="Write each pass's match and effect counts, as in fusion_result.json.",
    ),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="Stop the lowering after this long, and keep its steps so far.",
    ),
    click.option(
        "--force",
        is_flag=True,
        help="Let an output replace a file that is not an earlier output of the same kind.",
    ),
)
_VERBOSE_OPTION = click.option(
    "-v", "--verbose", is_flag=True, help="Show everything that the lowering printed."
)
