"""Fingerprints of weights, so that a change of value shows although no value is stored."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary, ref

import torch
from torch.utils._python_dispatch import _disable_current_modes

from passviz.trace import Constant


def is_real(tensor: object) -> bool:
    """False for fake, meta, sparse and subclassed tensors, whose bytes cannot be read."""
    return (
        isinstance(tensor, torch.Tensor)
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and tensor.layout is torch.strided
    )


def version_of(value: object) -> int:
    """Rises with each in-place op on a tensor."""
    try:
        return getattr(value, "_version", 0)
    except RuntimeError:  # an inference tensor has none
        return 0


@contextmanager
def outside_modes() -> Iterator[None]:
    """Hooks fire under FakeTensorMode and tracers, where reading a weight raises or is traced."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class Fingerprints:
    """Checksums of weights, cached by storage and version."""

    def __init__(self) -> None:
        self._by_storage: WeakKeyDictionary[object, dict[object, Constant]] = WeakKeyDictionary()
        self._latest: dict[int, tuple[ref[torch.Tensor], tuple[int, int], Constant]] = {}
        self._by_digest: dict[tuple[str, torch.dtype, int], Constant] = {}

    def forget(self) -> None:
        """An edit through `.data` or numpy does not raise a tensor's version."""
        self._by_storage.clear()
        self._latest.clear()

    def of(self, tensor: torch.Tensor) -> Constant:
        """Every weight is asked after around every pass, so the usual answer comes first."""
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
        values = tensor.int_repr() if tensor.is_quantized else tensor
        flat = values.cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
        if flat.numel() == 0:
            return Constant("00000000", 0)
        data = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
        key = (f"{zlib.crc32(data):08x}", flat.dtype, data.nbytes)
        if key not in self._by_digest:
            self._by_digest[key] = Constant(key[0], data.nbytes, *_extremes(flat))
        return self._by_digest[key]


def _extremes(values: torch.Tensor) -> tuple[str, str]:
    try:
        low, high = torch.aminmax(values)
    except RuntimeError:  # complex, float8 and the wider unsigned types have no such kernel
        return "", ""
    return f"{low.item():.6g}", f"{high.item():.6g}"
