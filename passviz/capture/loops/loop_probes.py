"""Swaps probed code into the functions of a pass, and of the helpers that it calls."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType

import torch
from torch.fx.passes.infra.pass_base import PassBase

from passviz.capture.locations import is_framework
from passviz.capture.loops.probe_insertion import SLOT
from passviz.capture.loops.probed_code import ProbedCode, nested
from passviz.capture.pass_code import methods_of
from passviz.capture.patches import Patches, with_constant
from passviz.ownership import is_installed

EDITING_NAMES = frozenset(
    {
        "erase_node",
        "create_node",
        "call_function",
        "node_copy",
        "inserting_after",
        "inserting_before",
        "replace_all_uses_with",
        "replace_input_with",
        "replace_pattern",
        "replace_pattern_with_filters",
        "update_arg",
        "recompile",
    }
)

# Python 3.10 has no opcode just for jumping back, so more functions seem to have loops there.
_JUMPS_BACK = ("JUMP_ABSOLUTE", "POP_JUMP_IF_TRUE") if sys.version_info < (3, 11) else ()
_LOOP_OPCODES = frozenset(
    opcode
    for name, opcode in dis.opmap.items()
    if name in ("FOR_ITER", "JUMP_BACKWARD", *_JUMPS_BACK) or name.startswith("POP_JUMP_BACKWARD")
)
_HELPER_DEPTH = 3
_NO_HELPERS = frozenset({torch.nn.Module, PassBase})  # another pass is probed when it runs


class LoopProbes:
    """Puts a probe around each loop in a pass's functions, where their source allows."""

    def __init__(self, patches: Patches, probe: object) -> None:
        self._patches = patches
        self._probe = probe
        self._code = ProbedCode()
        self._known: dict[FunctionType, bool] = {}

    def install(self, functions: Iterable[FunctionType]) -> list[str]:
        """Probe `functions` and their helpers. Return the names of those that cannot be probed."""
        own = list(functions)
        level = [function for function in own if function not in self._known]
        for depth in range(_HELPER_DEPTH + 1):
            for function in level:
                wanted = depth == 0 or may_edit(function.__code__)
                if wanted and function not in self._known:
                    self._known[function] = self._swap(function)
            helpers = (helper for function in level for helper in _helpers(function))
            level = [helper for helper in dict.fromkeys(helpers) if helper not in self._known]
        return [function.__qualname__ for function in own if not self._known[function]]

    def _swap(self, function: FunctionType) -> bool:
        code = function.__code__
        is_probed = any(each is self._probe for part in nested(code) for each in part.co_consts)
        if is_probed or not any(_has_loop(each) for each in nested(code)):
            return True
        plain, probed = self._code.of(function)
        if plain != code:
            return False
        if probed:
            self._patches.swap_code(function, with_constant(probed, SLOT, self._probe))
        return True


def names_in(code: CodeType) -> set[str]:
    return {name for each in nested(code) for name in each.co_names}


def _has_loop(code: CodeType) -> bool:
    return not code.co_name.startswith("<") and not _LOOP_OPCODES.isdisjoint(code.co_code[::2])


def may_edit(code: CodeType) -> bool:
    """Return whether a helper's loops are worth following. Following every utility of a library
    would cost more than the passes that use them."""
    if not is_installed(code.co_filename):
        return True
    return any(
        "nodes" in each.co_names or EDITING_NAMES & {*each.co_names} for each in nested(code)
    )


def _helpers(function: FunctionType) -> Iterator[FunctionType]:
    mentioned = names_in(function.__code__)
    names = sorted(mentioned)
    used = [*map(function.__globals__.get, names)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is still empty
            used.append(cell.cell_contents)
    modules = [each for each in used if isinstance(each, ModuleType) and each is not torch]
    for module in modules:
        used += map(vars(module).get, names)
    for thing in [each for each in used if each is not None]:
        if isinstance(thing, type) and _NO_HELPERS.isdisjoint(thing.__mro__):
            found = [method for _, method in methods_of(thing, mentioned)]
        else:
            found = [inspect.unwrap(thing)] if isinstance(thing, FunctionType) else []
        for helper in found:
            if isinstance(helper, FunctionType) and not is_framework(helper.__code__.co_filename):
                yield helper
