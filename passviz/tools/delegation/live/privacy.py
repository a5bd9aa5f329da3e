"""Keeps weight values out of the refusals that are stored in a trace.

A tensor is only ever shown as its dtype and shape. But a partitioner can take numbers out of one,
as in `weight.max().item()`, or print one into a log message. Once extracted, such a number cannot
be told from any other. So if a partitioner is seen to extract numbers of some type, all numbers of
that type are hidden in the values and messages of that run.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from msgspec.structs import replace

from passviz.capture.conditions.sites import ConditionSite
from passviz.capture.snapshots.constants import is_real
from passviz.trace.conditions import Refusal

_HIDDEN = "<hidden>"
# A printed tensor, array or byte string. It may have been cut short, so it runs to the end.
_PRINTED_DATA = re.compile(r"\b(tensor|array)\([-\[\d].*|\bb['\"].*")
_FLOAT = re.compile(r"(?<![\w.-])-?\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)")
_INTEGER = re.compile(r"(?<![\w.-])-?\d+\b")
_EXTRACTS = re.compile(r"\.(item|tolist)\(\)$|^(int|float)\(")


class WeightFilter:
    """Watches the values of one partitioner run, and then hides what may come from a weight."""

    def __init__(self) -> None:
        self._hides_floats = self._hides_integers = False

    def observe(self, values: Sequence[tuple[ConditionSite, Any]]) -> None:
        """Note whether an operand with these values extracted numbers from a real tensor."""
        if not any(_has_data(value) for _, value in values):
            return
        for site, value in values:
            while type(value) is list and value:
                value = value[0]
            self._hides_floats |= type(value) is float
            # Most integers that come from a tensor are sizes, which are not private.
            self._hides_integers |= type(value) is int and bool(_EXTRACTS.search(site.text))

    def apply(self, refusal: Refusal) -> Refusal:
        conditions = tuple(
            replace(each, values=tuple((name, self._text(text)) for name, text in each.values))
            for each in refusal.conditions
        )
        return replace(refusal, conditions=conditions, words=self._text(refusal.words))

    def _text(self, text: str) -> str:
        text = _PRINTED_DATA.sub(_HIDDEN, text)
        if self._hides_floats:
            text = _FLOAT.sub(_HIDDEN, text)
        return _INTEGER.sub(_HIDDEN, text) if self._hides_integers else text


def _has_data(value: Any) -> bool:
    kind = type(value)
    return kind is numpy.ndarray or (issubclass(kind, torch.Tensor) and is_real(value))
