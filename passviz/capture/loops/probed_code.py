"""Compiles a file's functions with and without loop probes, and caches the result on disk.

Without the cache, compiling the files of Arm's pipeline takes a few per cent of a lowering.
"""

from __future__ import annotations

import linecache
import marshal
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import CodeType, FunctionType

import xxhash
from platformdirs import user_cache_path

from passviz.capture.loops import loop_sites, probe_insertion
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.ownership import is_installed

_Key = tuple[str, int]  # a function's name and first line
_Codes = dict[_Key, CodeType]


class ProbedCode:
    """Recompiles functions. From the cache of an installed file it loads only those that are
    needed."""

    def __init__(self) -> None:
        # Each function's plain and probed code, marshalled.
        self._files: dict[str, dict[_Key, bytes]] = {}

    def of(self, function: FunctionType) -> tuple[CodeType | None, CodeType | None]:
        """Return a function's code as compiled from its source, and the same with probes if it has
        loops. The first differs from the loaded code if the source is missing, was edited, or was
        rewritten by pytest."""
        key = function.__code__.co_name, function.__code__.co_firstlineno
        # The user's files change often, and would fill the cache.
        if is_installed(path := function.__code__.co_filename):
            with suppress(OSError):  # the file may be inside an archive
                if path not in self._files:
                    self._files[path] = self._cached(function, path)
                codes = self._files[path].get(key)
                return marshal.loads(codes) if codes else (None, None)
        plain, probed = _compiled_file(function)
        return plain.get(key), probed.get(key)

    def _cached(self, function: FunctionType, path: str) -> dict[_Key, bytes]:
        status = os.stat(path)
        stamp = _compiler(), status.st_mtime_ns, status.st_size
        file = self._folder / xxhash.xxh3_128_hexdigest(os.fsencode(path))
        with suppress(OSError, EOFError, ValueError):
            made_from, codes = marshal.loads(file.read_bytes())
            if made_from == stamp:
                return codes
        linecache.checkcache(path)
        plain, probed = _compiled_file(function)
        codes = {key: marshal.dumps((plain[key], probed.get(key))) for key in plain}
        with suppress(OSError, InputError):
            file.parent.mkdir(parents=True, exist_ok=True)
            write_whole(file, marshal.dumps((stamp, codes)))
        return codes

    @cached_property
    def _folder(self) -> Path:
        return user_cache_path("passviz") / "probes"


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(maxsize=1024)
def compiled(source: str, path: str) -> tuple[_Codes, _Codes]:
    """Return the plain code of all functions, and the probed code of those that have loops."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user has already seen them, on import
            whole = compile(source, path, "exec", dont_inherit=True)
            modules = whole, probe_insertion.compile_probed(source, path)
    except (SyntaxError, ValueError, RecursionError):
        return {}, {}
    plain, probed = (
        {(c.co_name, c.co_firstlineno): c for c in nested(m) if c.co_flags & CO_OPTIMIZED}
        for m in modules
    )
    return plain, probed


def _compiled_file(function: FunctionType) -> tuple[_Codes, _Codes]:
    path = function.__code__.co_filename
    return compiled("".join(linecache.getlines(path, function.__globals__)), path)


@cache
def _compiler() -> int:
    """Return a checksum of everything besides the source file that the cached code depends on."""
    paths = __file__, loop_sites.__file__, probe_insertion.__file__
    sources = (Path(path).read_bytes() for path in paths)
    python = f"{sys.version}{sys.flags.optimize}".encode()
    return xxhash.xxh3_128_intdigest(b"".join([python, *sources]))
