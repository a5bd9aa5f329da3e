"""A source file's functions as they stand and with loop probes, cached as Python caches bytecode.

Compiling the files of Arm's pipeline takes a few per cent of a lowering.
"""

from __future__ import annotations

import marshal
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType

import xxhash
from platformdirs import user_cache_path

from passviz.capture.loops import loop_sites, probe_insertion
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.ownership import is_installed

Codes = dict[tuple[str, int], CodeType]  # by name and first line


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(maxsize=1024)
def compiled(source: str, path: str) -> tuple[Codes, Codes]:
    try:
        # A user's files change all day, and would fill the cache.
        modules = _cached(source, path) if is_installed(path) else _compile(source, path)
    except (SyntaxError, ValueError, RecursionError):
        return {}, {}
    plain, probed = ({(c.co_name, c.co_firstlineno): c for c in nested(m)} for m in modules)
    return plain, probed


def _compile(source: str, path: str) -> tuple[CodeType, CodeType]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user has had them once, on import
        plain = compile(source, path, "exec", dont_inherit=True)
        return plain, probe_insertion.compile_probed(source, path)


def _cached(source: str, path: str) -> tuple[CodeType, CodeType]:
    key = xxhash.xxh3_128_hexdigest(marshal.dumps((_compiler(), path, source), 2))
    file = user_cache_path("passviz").joinpath("probes", key)
    with suppress(OSError, EOFError, ValueError):
        return marshal.loads(file.read_bytes())
    modules = _compile(source, path)
    with suppress(OSError, InputError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, marshal.dumps(modules))
    return modules


@cache
def _compiler() -> bytes:
    """All else that the result depends on."""
    sources = (Path(path).read_bytes() for path in (loop_sites.__file__, probe_insertion.__file__))
    return b"".join([f"{sys.version}{sys.flags.optimize}".encode(), *sources])
