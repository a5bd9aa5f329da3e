"""Finds the values in a script's flow that must not end up in a bug report.

These are script arguments, environment variables, absolute paths and tensors. Each is written as a
marker, so that trials can find out whether the fault needs it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from msgspec.structs import replace

from passviz.tools.reduce.flow import PrivateValue
from passviz.tools.reduce.flow_source import quoted, unused_name
from passviz.tools.reduce.live.cutting.random_values import random_like
from passviz.tools.reduce.live.source.literals import NotExpressible, exact_tensor, random_tensor

# A shorter value may be part of another string, or equal to a variable's value, by coincidence.
_MIN_SECRET_LENGTH = 8
_ABSOLUTE_PATH = re.compile(r"(?<![\w./-])/[^\s/]")


class PrivateValues:
    """Collects the private values that are met while a flow is written."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._values: list[PrivateValue] = []
        self._arguments: dict[str, int] = {}
        for number, word in enumerate(arguments, 1):
            value = word.partition("=")[2] if word.startswith("-") else word
            # A script may split a word such as `token=abc` or `a,b` itself.
            for part in filter(None, (value, *re.split(r"[=,]", value))):
                self._arguments.setdefault(part, number)

    def marker(self, value: Any) -> str | None:
        """Return the marker for a value, or None if it is not private."""
        if isinstance(value, torch.Tensor) and value.numel() > 1:
            stand_in = real = random_tensor(random_like(value, torch.Generator()))
            with suppress(NotExpressible):
                real = exact_tensor(value)
            return self.add(real, stand_in, f"a tensor of shape {list(value.shape)} in the script")
        if type(value) is not str:
            return None
        variables = {text: name for name, text in os.environ.items()}
        long_values = [each for each in variables if len(each) >= _MIN_SECRET_LENGTH]
        if argument := next((each for each in self._arguments if _contains(value, each)), None):
            number = self._arguments[argument]
            origin, variable = f"script argument {number}", f"SCRIPT_ARGUMENT_{number}"
        elif _ABSOLUTE_PATH.search(value):
            origin, variable = "an absolute path", "SCRIPT_PATH"
        elif found := next((each for each in long_values if each in value), None):
            origin = f"the value of ${variables[found]}"
            variable = variables.get(value, f"WITH_{variables[found]}")
        else:
            return None
        variable = unused_name(variable, (each.variable for each in self._values))
        return self.add(quoted(value), '"removed"', origin, value, variable)

    def add(self, real: str, stand_in: str, origin: str, secret: str = "", name: str = "") -> str:
        known = next((each for each in self._values if secret and each.secret == secret), None)
        if known:
            return known.marker
        marker = f"_private_{len(self._values) + 1}_"
        self._values.append(PrivateValue(marker, real, stand_in, origin, secret, name))
        return marker

    def collected(self, public_text: str) -> tuple[PrivateValue, ...]:
        """Return the values. A word of `public_text`, such as an op's name, is no secret."""
        words = set(re.findall(r"\w+", public_text))
        return tuple(replace(v, secret="") if v.secret in words else v for v in self._values)


def _contains(text: str, part: str) -> bool:
    return part in text if len(part) >= _MIN_SECRET_LENGTH else part == text
