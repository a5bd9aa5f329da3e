"""Keeps Inductor's graph caches out of a recording: a hit runs no pass, and an entry made with a
pass switched off would be served to later, unrecorded runs. Built kernels stay cached, since
their key is their source.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from passviz.capture.hooks.installer import HookInstaller

_LOSS = "a compile that a cache serves is not recorded"
_AUTOGRAD = "torch._functorch._aot_autograd.autograd_cache"
_COMPILE_FX = "torch._inductor.compile_fx"


def install(places: HookInstaller) -> None:
    for cache in ("local", "remote"):
        places.hook(f"{_AUTOGRAD}:should_use_{cache}_autograd_cache", _LOSS, _answer(False))
    # With `caching_precompile`, Dynamo keeps whole compiled frames.
    for method in ("load", "save"):
        places.hook(f"torch._dynamo.package:DiskDynamoCache.{method}", None, _answer(None))
    places.hook(f"{_COMPILE_FX}:_compile_fx_inner", _LOSS, _without_graph_cache)

    def stay_in_process(modes: Any) -> None:
        module = import_module(_COMPILE_FX)
        places.patches.set(module, "fx_compile_mode", modes.NORMAL)
        places.patches.set(module, "fx_compile_async", False)
        places.patches.set(module, "fx_compile_progressive", False)

    places.find(f"{_COMPILE_FX}:FxCompileMode", None, stay_in_process)


def _answer(value: object) -> Any:
    return lambda original, /, *args, **kwargs: value


def _without_graph_cache(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Set here, it outranks the options that the program gave to `torch.compile`.
    config = import_module("torch._inductor.config")
    with config.patch(fx_graph_cache=False, fx_graph_remote_cache=False):
        return original(*args, **kwargs)
