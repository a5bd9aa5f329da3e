"""Gives a recording its own graph caches, in which no compile ever finds an entry.

A hit would run no pass, and a graph that was compiled with a pass off must not be served to a
later run. The caches stay switched on, because `save_cache_artifacts`, `standalone_compile` and
`aot_compile` build on their entries. Built kernels stay shared, since their key is their source.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from typing import Any

from passviz.capture.hooks.installer import HookInstaller
from passviz.scratch import ScratchFolder, scratch_folder

_LOSS = "a compile that a cache serves is not recorded"
_AUTOGRAD = "torch._functorch._aot_autograd.autograd_cache"
_CODE = "torch._inductor.codecache"
_COMPILE_FX = "torch._inductor.compile_fx"


def install(places: HookInstaller) -> None:
    caches = _PrivateCaches()
    for compiling in (f"{_COMPILE_FX}:_compile_fx_inner", f"{_AUTOGRAD}:AOTAutogradCache.try_load"):
        places.hook(compiling, _LOSS, caches.compiling)
    for cache in (f"{_CODE}:FxGraphCache", f"{_AUTOGRAD}:AOTAutogradCache"):
        places.hook(f"{cache}._get_tmp_dir", _LOSS, caches.folder)
    places.hook(f"{_CODE}:FxGraphCache.get_remote_cache", _LOSS, _answer_none)
    places.hook(f"{_AUTOGRAD}:should_use_remote_autograd_cache", _LOSS, _answer_none)
    places.hook(f"{_CODE}:GuardedCache.iterate_over_candidates", _LOSS, caches.candidates)
    places.hook(
        "torch._inductor.runtime.cache_dir_utils:temporary_cache_dir", None, caches.elsewhere
    )
    # With `caching_precompile`, Dynamo keeps whole compiled frames.
    for method in ("load", "save"):
        places.hook(f"torch._dynamo.package:DiskDynamoCache.{method}", None, _answer_none)

    def stay_in_process(modes: Any) -> None:
        module = import_module(_COMPILE_FX)
        places.patches.set(module, "fx_compile_mode", modes.NORMAL)
        places.patches.set(module, "fx_compile_async", False)
        places.patches.set(module, "fx_compile_progressive", False)

    places.find(f"{_COMPILE_FX}:FxCompileMode", None, stay_in_process)


class _PrivateCaches:
    """The hooks on both graph caches. Loading a saved artifact is no compile, and still hits."""

    def __init__(self) -> None:
        self._compiling: Counter[int] = Counter()  # by thread
        self._elsewhere = 0

    @cached_property
    def _scratch(self) -> ScratchFolder:
        return scratch_folder()

    def compiling(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._compiling[threading.get_ident()] += 1
        try:
            return original(*args, **kwargs)
        finally:
            self._compiling[threading.get_ident()] -= 1

    def candidates(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        return iter(()) if self._compiling[threading.get_ident()] else original(*args, **kwargs)

    def folder(self, original: Any, /, *args: Any) -> str:
        usual: str = original(*args)
        return (
            usual if self._elsewhere else os.path.join(self._scratch.name, os.path.basename(usual))
        )

    @contextmanager
    def elsewhere(self, original: Any, /, *args: Any, **kwargs: Any) -> Iterator[None]:
        """An unpacked artifact is saved and loaded by making its folder the cache for a while."""
        self._elsewhere += 1
        try:
            with original(*args, **kwargs):
                yield
        finally:
            self._elsewhere -= 1


def _answer_none(original: Any, /, *args: Any, **kwargs: Any) -> None:
    return None
