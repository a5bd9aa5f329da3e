"""The worker's entry point, which takes a job from the viewer, records it, and exits.

Its argument is the descriptor of its socket to the viewer.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import socket
import sys
import traceback
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from passviz.capture.patches import Patches
from passviz.diagnostics import log
from passviz.errors import InputError, RunStopped
from passviz.protocol.imports import framework_of
from passviz.protocol.messages import BadInput, Broke
from passviz.protocol.request import INTERRUPTED, Request
from passviz.signals import STOP
from passviz.tools import tool_module
from passviz.versions import explained_imports
from passviz.worker.checkpoints import CheckpointMaker
from passviz.worker.containment import Containment
from passviz.worker.files_read import FilesRead
from passviz.worker.forking import do_without_threads, reseed
from passviz.worker.isolated_script import IsolatedScript
from passviz.worker.link import ViewerConnection
from passviz.worker.loaded_files import LoadedFiles
from passviz.worker.run import Run
from passviz.worker.target import Target
from passviz.worker.tuning import collect_less, with_stack_room


def main() -> None:
    faulthandler.enable()
    # Whoever starts a program in the background has it ignore this signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(STOP, signal.default_int_handler)  # until there is a run to stop
    link = ViewerConnection(socket.socket(fileno=int(sys.argv.pop())))
    try:
        with_stack_room(lambda: _serve(link))
    except InputError as error:
        _leave(link, error)
    except (KeyboardInterrupt, RunStopped):
        link.leave(Broke(INTERRUPTED))
    except BaseException as error:
        traceback.print_exc()
        link.leave(Broke(f"The worker raised {type(error).__name__}: {error}"))
    link.leave()


def _serve(link: ViewerConnection) -> None:
    log.debug("worker starts")  # the log must be open before writes become private
    link.isolate()
    files = LoadedFiles()
    checkpoints = CheckpointMaker(link, files)
    Patches().after_import("torch", do_without_threads)
    # Each checkpoint may come back with another job, so the job is looked at anew after it.
    if framework_of(link.job.request.recipe) == "torch":
        import_module("passviz.capture.recorder")
        checkpoints.park_warm("torch")
    if framework_of(link.job.request.recipe) == "executorch":
        with explained_imports():
            import_module("executorch.exir")
        import_module("passviz.worker.model_target")
        checkpoints.park_warm("executorch")
    if not link.job.request.recipe.script:
        from passviz.backends import load_backend

        with explained_imports():
            backend = load_backend(link.job.request.recipe.backend)
        checkpoints.park_warm("backend", backend.warm_up)
        reseed()
    request = link.job.request
    _enter_view(link)
    collect_less()
    read = FilesRead()
    with link.open_trace() as file, read.noting():
        if request.job:
            tool_module(request.job, "live.job").run_job(request, file)
        else:
            run = Run(request, file, _target(request), partial(_leave, link))
            run.record(() if request.is_one_off else checkpoints.observers(run, read))


def _enter_view(link: ViewerConnection) -> None:
    """Make all further writes private. No code of the user's may be loaded before this."""
    assert link.isolation
    job, recipe = link.job, link.job.request.recipe
    directory = (recipe.script and recipe.directory) or job.directory
    try:
        os.chdir(directory)
    except OSError as error:
        raise InputError(f"Cannot run in {directory}: {error.strerror}.") from error
    code_folders = [Path(directory)] if recipe.script or recipe.passes or recipe.imports else []
    if recipe.script and recipe.script[0] != "-m":
        code_folders.append(Path(directory, recipe.script[0]).parent)
    session = Path(job.parking.folder) if job.parking else None
    view = link.isolation.enter(Path(job.folder), code_folders, session)
    Containment(view, lambda: link.job.log)


def _target(request: Request) -> Target:
    if request.recipe.script:
        return IsolatedScript(request.recipe)
    if request.recipe.backend == "inductor":
        from passviz.worker.compile_target import CompileTarget

        return CompileTarget(request)
    from passviz.worker.model_target import ModelTarget

    return ModelTarget(request)


def _leave(link: ViewerConnection, bad_input: InputError | None) -> NoReturn:
    link.leave(BadInput(str(bad_input)) if bad_input else None)
