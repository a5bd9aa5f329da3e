"""Starts the recording in a Python process that a recorded program has launched.

This folder is put first on the child's PYTHONPATH. The child may be another Python installation,
so only the standard library is used until it is known to be the same one.
"""

import atexit
import importlib
import json
import os
import sys

_FOLDER = os.path.dirname(__file__)
_VARIABLE = "PASSVIZ_PARENT"  # the same as `launching.VARIABLE`


def _restore_environment() -> None:
    """Leave the program the environment and the `sys.path` that it would have had."""
    sys.path[:] = [path for path in sys.path if path != _FOLDER]
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != _FOLDER]
    os.environ.pop("PYTHONPATH", None)
    if paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def _run_the_real_sitecustomize() -> None:
    own = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


def _report_if_it_used_fx(folder: str) -> None:
    if "torch.fx" in sys.modules and os.path.isdir(folder):
        with open(os.path.join(folder, "other-python"), "w"):  # see `launching.OTHER_PYTHON`
            pass


def _start(parent: dict) -> None:
    if parent["prefix"] != sys.prefix:
        atexit.register(_report_if_it_used_fx, parent["folder"])
        return
    # The child must use the very passviz that its parent does.
    sys.path.insert(0, os.path.abspath(os.path.join(_FOLDER, *[os.pardir] * 4)))
    try:
        launching = importlib.import_module("passviz.worker.children.launching")
    finally:
        del sys.path[0]
    launching.start_in_new_interpreter(launching.Parent(**parent))


if __name__ == "sitecustomize":
    _parent = os.environ.pop(_VARIABLE, None)
    _restore_environment()
    if _parent:
        _start(json.loads(_parent))
    _run_the_real_sitecustomize()
