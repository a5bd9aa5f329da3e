"""Where the recorder attaches to each framework, with one folder for each.

All knowledge of their private names is here. A name that has moved is reported in the trace.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name == "graphs":
        return import_module(f"{__name__}.fx.graphs")
    raise AttributeError(name)
