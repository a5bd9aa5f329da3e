"""Names the step of a pass that is a plain function. Switches use the same names."""

from __future__ import annotations

from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from passviz.ownership import is_users_module


def step_name(subject: Any) -> str:
    """Name a step after a function. A single word such as `run` says too little, so it is
    qualified by its class, or by its module if that is upstream's."""
    if not isinstance(subject, FunctionType | MethodType):
        return type(subject).__name__
    name = subject.__name__
    if name == "<lambda>":
        return line_name(subject.__code__.co_filename, subject.__code__.co_firstlineno)
    if "_" in name.strip("_"):
        return name
    if isinstance(subject, MethodType):
        return f"{type(subject.__self__).__name__}.{name}".removesuffix(".__call__")
    module = str(subject.__module__)
    return name if is_users_module(module) else f"{module.rpartition('.')[2]}.{name}"


def line_name(path: str, line: int) -> str:
    """Name code that is in no named function, without the characters that switches use."""
    return f"{PurePath(path).stem.strip('<>')}.line_{line}"
