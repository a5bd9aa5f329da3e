"""Decides whether code is the user's own, or belongs to upstream or an installed library.

"Upstream" means torch, torchao and ExecuTorch.
"""

from __future__ import annotations

import os
import sys
import sysconfig

_UPSTREAM = ("torch.", "torchao.", "executorch.")
_STDLIB_AND_PASSVIZ = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(__file__) + os.sep)
_EXAMPLES = "executorch.examples."  # These are scripts for users to copy.


def is_users_module(name: str) -> bool:
    """Return whether a module lies outside upstream's packages.

    This goes by the name, so an editable install or a source checkout of upstream is upstream too.
    """
    return not f"{name}.".startswith(_UPSTREAM) or name.startswith(_EXAMPLES)


def is_upstream(subject: object) -> bool:
    """Return whether an object, class or function comes from torch, torchao or ExecuTorch."""
    return not is_users_module(_module_name(subject))


def is_users_pass(subject: object) -> bool:
    """Return whether the user wrote a pass, given as its object, class or function.

    A pass from an installed library, such as vLLM, is not the user's.
    """
    name = _module_name(subject)
    if name == "__main__" or name.startswith(_EXAMPLES):
        return True
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return is_users_module(name) and not (isinstance(path, str) and is_installed(path))


def _module_name(subject: object) -> str:
    return getattr(subject, "__module__", None) or ""


def is_users_file(module: str, path: object) -> bool:
    """Return whether a module's file is one that the user edits, and not part of a library."""
    if not isinstance(path, str) or not os.path.isabs(path) or not is_users_module(module):
        return False
    return not (is_installed(path) or path.startswith(_STDLIB_AND_PASSVIZ))


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path
