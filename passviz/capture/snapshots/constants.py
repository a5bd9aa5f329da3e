"""Computes checksums of weights, so that a change of value shows although no value is stored."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from operator import attrgetter
from weakref import WeakKeyDictionary, ref

import torch
import xxhash
from torch._ops import _len_torch_dispatch_stack_pre_dispatch
from torch.utils._python_dispatch import _disable_current_modes

from passviz.trace import Constant

_VERSION = attrgetter("_version")
_PIECE_BYTES = 16 << 20  # the most bytes of a weight that are copied at once
_SCALAR_BYTES = 8


def is_real(tensor: object) -> bool:
    """Return whether a tensor's bytes can be read, unlike a fake, meta, sparse or subclass one."""
    return (
        isinstance(tensor, torch.Tensor)
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and tensor.layout is torch.strided
    )


def version_of(value: object) -> int:
    """Return a tensor's version counter, which each in-place op increases."""
    try:
        return getattr(value, "_version", 0)
    except RuntimeError:  # an inference tensor has none
        return 0


@contextmanager
def outside_modes() -> Iterator[None]:
    """Leave torch's modes for a block. Hooks run under FakeTensorMode and under tracers, where
    reading a weight would raise or be traced."""
    modes = torch._C._len_torch_dispatch_stack() or _len_torch_dispatch_stack_pre_dispatch()
    with _disable_current_modes() if modes else nullcontext(), torch._C.DisableTorchFunction():
        yield


class Fingerprints:
    """Checksums of weights, cached by storage and version."""

    def __init__(self) -> None:
        self._forgotten = 0
        self._by_storage: WeakKeyDictionary[object, dict[object, Constant]] = WeakKeyDictionary()
        self._latest: dict[int, tuple[ref[torch.Tensor], tuple[int, int], Constant]] = {}
        self._by_content: dict[tuple[int, torch.dtype], Constant] = {}

    def forget(self) -> None:
        """Drop the cache. An edit through `.data` or numpy does not increase a tensor's version."""
        self._forgotten += 1
        self._by_storage.clear()
        self._latest.clear()

    def state_of(self, weights: Collection[torch.Tensor]) -> object:
        """Return a value that stays equal for as long as `of` gives the same for these weights."""
        try:
            versions = [*map(_VERSION, weights)]
        except RuntimeError:
            versions = [*map(version_of, weights)]
        return (
            self._forgotten,
            [*map(id, weights)],
            versions,
            [*map(torch.Tensor.data_ptr, weights)],
        )

    def of(self, tensor: torch.Tensor) -> Constant:
        """Return a weight's fingerprint. This runs for every weight around every pass, so it is
        cached."""
        state = version_of(tensor), tensor.data_ptr()
        latest = self._latest.get(id(tensor))
        if latest and latest[0]() is tensor and latest[1] == state:
            return latest[2]
        views = self._by_storage.setdefault(tensor.untyped_storage(), {})
        view = state, tensor.shape, tensor.stride(), tensor.dtype
        constant = views.get(view)
        if constant is None:
            with outside_modes():
                constant = views[view] = self._measure(tensor.detach())
        self._latest[id(tensor)] = ref(tensor), state, constant
        return constant

    def _measure(self, tensor: torch.Tensor) -> Constant:
        """Fingerprint a tensor by its content. Weights are copied far more often than they change,
        so the fast XXH3 recognizes known content, and only new content gets the slower CRC."""
        if tensor.numel() == 0:
            return Constant("00000000", 0)
        values = tensor.int_repr() if tensor.is_quantized else tensor
        content = xxhash.xxh3_64()
        for piece in _pieces(values):
            content.update(_bytes_of(piece))
        key = content.intdigest(), values.dtype
        if key not in self._by_content:
            self._by_content[key] = _constant(values)
        return self._by_content[key]


def _constant(values: torch.Tensor) -> Constant:
    checksum, is_uniform, first = 0, True, b""
    for piece in _pieces(values):
        data = _bytes_of(piece).cast("B")
        checksum = zlib.crc32(data, checksum)
        first = first or bytes(data[: values.element_size()])
        is_uniform = is_uniform and _repeats(data, first)
    # A whole CRC-32 of a scalar can be inverted, which would give its value away.
    digest = f"{checksum:08x}"[4 if values.nbytes <= _SCALAR_BYTES else 0 :]
    return Constant(digest, values.nbytes, uniform=is_uniform)


def _repeats(data: memoryview, element: bytes) -> bool:
    """Return whether `data` is `element` over and over. Most weights fail in the first block."""
    size = len(element)
    blocks = (
        bytes(data[start : start + size * 4096]) for start in range(0, len(data), size * 4096)
    )
    return all(block == element * (len(block) // size) for block in blocks)


def _pieces(values: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield the elements in order as contiguous tensors, without copying a large weight at once."""
    if values.nbytes <= _PIECE_BYTES or values.is_contiguous():
        yield values.cpu().resolve_conj().resolve_neg().contiguous()
    elif len(values) == 1:
        yield from _pieces(values[0])
    else:
        for half in values.chunk(2):
            yield from _pieces(half)


def _bytes_of(piece: torch.Tensor) -> memoryview:
    """Return a view of a tensor's bytes, which is valid while `piece` lives. Using `numpy()`
    instead would forbid resizing the weight from then on."""
    return memoryview((ctypes.c_char * piece.nbytes).from_address(piece.data_ptr()))
