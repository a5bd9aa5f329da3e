"""Looks for the fewest layers that win the accuracy back when they are left in float."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

from passviz.tools.accuracy.live.layers import QuantizedLayer
from passviz.tools.accuracy.live.measure import Measurement
from passviz.tools.accuracy.live.trials import Requantized, Requantizer

LayerSet = frozenset[QuantizedLayer]

LEAST_GAIN = 1.0  # less is no fix
_PRICE = 1.5  # the decibels that one more layer in float has to win
# A smaller set is preferred if it wins this share of the best gain, or half and leaves these dB.
_NEARLY_ALL, _HEALTHY = 0.8, 30.0
# More than this is not worth a layer, or leaving the whole model in float would always win.
_AMPLE, _AMPLE_GAIN = 45.0, 10.0
_GAINS_WANTED = 3  # of how many layers, beside those of the fix
_MOST_TRIALS, _MOST_SECONDS = 24, 30.0


class FixSearch:
    """Tries the worst layers with their readers, then puts back all that makes no difference.

    A layer alone often wins nothing, since its readers quantize its result all the same.
    """

    def __init__(
        self, measured: Measurement, requantizer: Requantizer, before: float, limit: int | None
    ) -> None:
        self._measured, self._requantizer, self._before = measured, requantizer, before
        self._limit = _MOST_TRIALS if limit is None else limit
        self._deadline = time.process_time() + _MOST_SECONDS if limit is None else math.inf
        self.tried: dict[LayerSet, Requantized | None] = {}
        self.ran_out = False
        self.by_layer: dict[QuantizedLayer, Requantized] = {}

    def gain(self, result: Requantized) -> float:
        return result.worst - self._before

    def run(self) -> Requantized | None:
        """The smallest set that wins most of what can be won. None if none could be tried."""
        suspects = self._suspects()
        self._smallest(suspects)
        for loss in self._measured.losses[: max(_GAINS_WANTED, len(suspects))]:
            if result := self._smallest([loss.layer]):
                self.by_layer[loss.layer] = result
        results = [each for each in self.tried.values() if each]
        useful = [each for each in results if self.gain(each) >= LEAST_GAIN]
        if not useful:
            return max(results, key=self.gain, default=None)
        most = self._useful_gain(max(useful, key=self._worth))
        enough = min(most * _NEARLY_ALL, max(most / 2, _HEALTHY - self._before))
        good = [each for each in useful if self.gain(each) >= enough]
        return min(good, key=lambda each: (len(each.in_float), -self.gain(each)))

    def _useful_gain(self, result: Requantized) -> float:
        return min(self.gain(result), max(_AMPLE - self._before, _AMPLE_GAIN))

    def _worth(self, result: Requantized) -> float:
        return self._useful_gain(result) - _PRICE * len(result.in_float)

    def _suspects(self) -> list[QuantizedLayer]:
        """The worst layers, as many as would pay their price if noises simply added up."""
        losses = [loss for loss in self._measured.losses if loss.harm is not None]
        noises = [10 ** (-(loss.harm or 0) / 10) for loss in losses]
        counts = range(1, max(2, len(losses) * 2 // 3 + 1))
        count = max(counts, key=lambda n: -10 * math.log10(sum(noises[n:]) or 1) - _PRICE * n)
        return [loss.layer for loss in losses[:count]]

    def _smallest(self, layers: list[QuantizedLayer]) -> Requantized | None:
        readers = [each for each in self._readers(layers) if each not in layers]
        kept = frozenset((*layers, *readers))
        best = self._try(kept)
        if best and self.gain(best) < LEAST_GAIN:
            return best
        # All the readers at once, then one by one, then the suspects from the mildest.
        for spared in (readers, *([each] for each in (*readers, *reversed(layers[1:])))):
            fewer = kept - set(spared)
            result = self._try(fewer) if fewer != kept else None
            if result and (best is None or self._worth(result) >= self._worth(best)):
                kept, best = fewer, result
        return best

    def _readers(self, layers: Iterable[QuantizedLayer]) -> list[QuantizedLayer]:
        passing_on = self._measured.passing_on
        rounding = (layer for layer in layers if layer.rounds_result)
        found = (r for layer in rounding for r in self._measured.map.readers(layer, passing_on))
        return [reader for reader in dict.fromkeys(found) if reader not in passing_on]

    def _try(self, layers: LayerSet) -> Requantized | None:
        if layers not in self.tried:
            if len(self.tried) >= self._limit or time.process_time() > self._deadline:
                self.ran_out = True
                return None
            self.tried[layers] = self._requantizer.without(layers)
        return self.tried[layers]
