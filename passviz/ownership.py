"""Whose code a pass is: upstream's, or the user's."""

from __future__ import annotations

import os
import sysconfig

_UPSTREAM = ("torch.", "torchao.", "executorch.")
_NOT_THEIRS = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(__file__) + os.sep)
_EXAMPLES = "executorch.examples."  # scripts for users to copy


def is_users_module(name: str) -> bool:
    """It goes by the module's name, so an editable or source checkout is upstream too."""
    return not f"{name}.".startswith(_UPSTREAM) or name.startswith(_EXAMPLES)


def is_users_pass(subject: object) -> bool:
    """`subject` is the pass's object, class or function."""
    return is_users_module(getattr(subject, "__module__", None) or "")


def is_users_file(module: str, path: object) -> bool:
    """Whether a module's file is one that the user edits: theirs, and in no installed library."""
    if not isinstance(path, str) or not os.path.isabs(path) or not is_users_module(module):
        return False
    return not (is_installed(path) or path.startswith(_NOT_THEIRS))


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path
