"""Calls the C library, for the system calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """Call a C function with paths and integers converted, and raise OSError if it fails."""
    result: int = getattr(_LIBC, function)(*map(_converted, arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result


def _converted(argument: object) -> object:
    if isinstance(argument, str | os.PathLike):
        return os.fsencode(argument)
    return ctypes.c_long(argument) if isinstance(argument, int) else argument
