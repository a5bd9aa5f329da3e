"""Random numbers that stay the same from one version of a graph to the next."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch

_FIRST_SEED = 7919  # small seeds would draw the very numbers that a test's inputs are made of
_LOW_BITS = 0xFFFFFFFF
# Inductor's ops that only make seeds. In eager, its random ops ignore them.
SEED_OPS = ("prims::inductor_seed", "prims::inductor_seeds")


class Draws:
    """Gives each random op a seed of its own: the one that it had in the `earlier` run, or that of
    an op which has gone since and which it presumably replaces."""

    def __init__(
        self,
        earlier: Mapping[int | None, int],
        present: Collection[int | None],
        generators: Sequence[torch.Generator],
        shift: int = 0,  # for a run that shows which results hang on a draw
    ) -> None:
        self.seeds: dict[int | None, int] = {}  # of the ops that drew
        self._earlier, self._generators, self._shift = earlier, generators, shift
        self._vacant = [seed for key, seed in earlier.items() if key not in present]
        self._fresh = count(max(earlier.values(), default=_FIRST_SEED) + 1)

    @contextmanager
    def of(self, key: int | None) -> Iterator[None]:
        """Around one op, since only running it tells whether it draws."""
        seed = self.seeds.get(key) or self._earlier.get(key)
        if seed is None and not self._vacant:
            self._vacant.append(next(self._fresh))
        chosen = seed or self._vacant[0]
        states = [each.manual_seed(chosen + self._shift).get_state() for each in self._generators]
        yield
        now = (each.get_state() for each in self._generators)
        if not all(map(torch.equal, states, now)):
            self.seeds[key] = seed or self._vacant.pop(0)


@contextmanager
def own_generators(values: Iterable[Any]) -> Iterator[list[torch.Generator]]:
    """The generators of these values' devices, whose states are put back afterwards."""
    gpus = {v.device.index for v in values if isinstance(v, torch.Tensor) and v.is_cuda}
    generators = [torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)]
    states = [each.get_state() for each in generators]
    try:
        yield generators
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def kernel_seeds(count: int | None) -> torch.Tensor:
    """As generated code draws them."""
    limits = torch.iinfo(torch.int64)
    seeds = torch.randint(limits.min, limits.max, [count or 1])
    return seeds if count else seeds[0]


def kernel_rand(size: Sequence[int], seed: torch.Tensor) -> torch.Tensor:
    """The very numbers of `rand` in a CPU kernel: Philox 4x32-10, counting the elements."""
    a = torch.arange(math.prod(size))
    b = c = d = torch.zeros_like(a)
    key = int(seed) & _LOW_BITS, 0
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        mixed = ((second >> 32) ^ b ^ key[0], second, (first >> 32) ^ d ^ key[1], first)
        a, b, c, d = (each & _LOW_BITS for each in mixed)
        key = key[0] + 0x9E3779B9, key[1] + 0xBB67AE85
    return ((a & 0x7FFFFFFF).float() * 4.6566127342e-10).reshape(tuple(size))
