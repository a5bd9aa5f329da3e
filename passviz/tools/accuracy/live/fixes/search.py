"""Searches for the fewest layers that recover the accuracy when they are left in float."""

from __future__ import annotations

import math
from collections.abc import Iterable

from passviz.tools.accuracy.live.fixes.requantizer import Requantized, Requantizer
from passviz.tools.accuracy.live.fixes.trial import GAINS_WANTED, Budget
from passviz.tools.accuracy.live.layers import QuantizedLayer
from passviz.tools.accuracy.live.measure import Measurement
from passviz.tools.accuracy.result import LEAST_GAIN

LayerSet = frozenset[QuantizedLayer]

_COST_PER_LAYER = 1.5  # the decibels that each additional float layer must gain
# A smaller set is preferred if it achieves _NEARLY_ALL of the best gain, or if it achieves half of
# it and reaches an SQNR of _HEALTHY.
_NEARLY_ALL, _HEALTHY = 0.8, 30.0
# Gains are capped at an SQNR of _AMPLE, or at _AMPLE_GAIN if that is more. Otherwise leaving the
# whole model in float would always win.
_AMPLE, _AMPLE_GAIN = 45.0, 10.0


class FixSearch:
    """Leaves the worst layers and their users in float, then requantizes those that do not help.

    A layer alone often gains nothing, because its users still quantize its output.
    """

    def __init__(
        self,
        measured: Measurement,
        requantizer: Requantizer,
        before: float,
        budget: Budget,
        reserved: int,
    ) -> None:
        self._measured, self._requantizer, self._before = measured, requantizer, before
        self._budget, self._reserved = budget, reserved  # trials to leave for other fixes
        self.tried: dict[LayerSet, Requantized | None] = {}
        self.by_layer: dict[QuantizedLayer, Requantized] = {}

    def gain(self, result: Requantized) -> float:
        return result.score.worst - self._before

    def run(self) -> Requantized | None:
        """Return the smallest set with most of the possible gain, or None if no trial ran."""
        candidates = self._worst_layers()
        if not candidates:
            return None
        self._smallest(candidates)
        for loss in self._measured.losses[: max(GAINS_WANTED, len(candidates))]:
            if result := self._smallest([loss.layer]):
                self.by_layer[loss.layer] = result
        results = [each for each in self.tried.values() if each]
        useful = [each for each in results if self.gain(each) >= LEAST_GAIN]
        if not useful:
            return max(results, key=self.gain, default=None)
        most = self._useful_gain(max(useful, key=self._net_gain))
        enough = min(most * _NEARLY_ALL, max(most / 2, _HEALTHY - self._before))
        good = [each for each in useful if self.gain(each) >= enough]
        return min(good, key=lambda each: (len(each.in_float), -self.gain(each)))

    def _useful_gain(self, result: Requantized) -> float:
        return min(self.gain(result), max(_AMPLE - self._before, _AMPLE_GAIN))

    def _net_gain(self, result: Requantized) -> float:
        return self._useful_gain(result) - _COST_PER_LAYER * len(result.in_float)

    def _worst_layers(self) -> list[QuantizedLayer]:
        """Return the worst layers, as many as would be worth their cost if noises added up."""
        losses = [loss for loss in self._measured.losses if loss.output_sqnr is not None]
        noises = [10 ** (-(loss.output_sqnr or 0) / 10) for loss in losses]
        counts = range(1, max(2, len(losses) * 2 // 3 + 1))
        count = max(
            counts, key=lambda n: -10 * math.log10(sum(noises[n:]) or 1) - _COST_PER_LAYER * n
        )
        return [loss.layer for loss in losses[:count]]

    def _smallest(self, layers: list[QuantizedLayer]) -> Requantized | None:
        users = [each for each in self._users(layers) if each not in layers]
        kept = frozenset((*layers, *users))
        best = self._try(kept)
        if best and self.gain(best) < LEAST_GAIN:
            return best
        # Restore all the users at once, then one by one, then the layers from the least harmful.
        for restored in (users, *([each] for each in (*users, *reversed(layers[1:])))):
            fewer = kept - set(restored)
            result = self._try(fewer) if fewer != kept else None
            if result and (best is None or self._net_gain(result) >= self._net_gain(best)):
                kept, best = fewer, result
        return best

    def _users(self, layers: Iterable[QuantizedLayer]) -> list[QuantizedLayer]:
        pass_through = self._measured.pass_through
        rounding = (layer for layer in layers if layer.rounds_result)
        found = (
            r for layer in rounding for r in self._measured.map.user_layers(layer, pass_through)
        )
        return [user for user in dict.fromkeys(found) if user not in pass_through]

    def _try(self, layers: LayerSet) -> Requantized | None:
        if layers not in self.tried:
            if not self._budget.spend(self._reserved):
                return None
            self.tried[layers] = self._requantizer.without(layers)
        return self.tried[layers]
