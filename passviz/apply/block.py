"""Applies switches for the length of a `with` block, and then checks that each had a pass."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch.compiler.config

from passviz.apply.hooks import hooked
from passviz.errors import InputError
from passviz.switches import Switches, SwitchFile, read_switch_file
from passviz.switches.entries import parse_entries
from passviz.switches.program import ProgramSwitches
from passviz.switches.rules import reject_unknown, unknown_text

_CALLER = 3  # the stack level of the `with` statement, above this generator and contextlib


@contextmanager
def switched_block(text: str, switch_file: str | os.PathLike[str] | None) -> Iterator[None]:
    file = SwitchFile() if switch_file is None else read_switch_file(switch_file)
    for note in file.notes:
        warnings.warn(note, stacklevel=_CALLER)
    typed = dict(parse_entries(text, "apply_switches"))
    file_name = None if switch_file is None else os.fspath(switch_file)
    switches = Switches(file.entries, typed, file_name, option_name="apply_switches")
    if not switches:
        yield
        return
    program, pid = ProgramSwitches(switches, hooked), os.getpid()
    # A backward graph is compiled at the first `backward()`, which may come after the block. The
    # cache entry that is saved then includes the switched forward graph, so it needs its own key.
    tag = f"{torch.compiler.config.cache_key_tag} passviz: {switches.describe()}"
    with program.in_force(), torch.compiler.config.patch(cache_key_tag=tag):
        yield
    if os.getpid() != pid:  # A forked child has seen only some of the passes.
        return
    unknown = switches.unknown(program.runs)
    for key in unknown.keys() - typed.keys():
        warnings.warn(unknown_text(key, unknown[key]), stacklevel=_CALLER)
    reject_unknown({key: near for key, near in unknown.items() if key in typed})
    if program.unswitchable:
        raise InputError(
            f"{', '.join(sorted(program.unswitchable))} ran although it is switched off, because "
            "passviz cannot tell what it would return. Remove the switch, and the call instead."
        )
