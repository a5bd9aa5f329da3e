"""A worker's life: take a job from the viewer, record it, leave. Its argument is their socket."""

from __future__ import annotations

import faulthandler
import signal
import socket
import sys
import traceback

from passviz.errors import InputError
from passviz.protocol.messages import BadInput, Broke
from passviz.protocol.request import INTERRUPTED
from passviz.versions import explained_imports
from passviz.worker.link import Link
from passviz.worker.loaded_files import LoadedFiles
from passviz.worker.tuning import collect_less, with_stack_room


def main() -> None:
    faulthandler.enable()
    # Whoever starts a program in the background has it ignore this signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    link = Link(socket.socket(fileno=int(sys.argv.pop())))
    try:
        with_stack_room(lambda: _serve(link))
    except InputError as error:
        link.leave(BadInput(str(error)))
    except KeyboardInterrupt:
        link.leave(Broke(INTERRUPTED))
    except BaseException as error:
        traceback.print_exc()
        link.leave(Broke(f"The worker raised {type(error).__name__}: {error}"))
    link.leave()


def _serve(link: Link) -> None:
    files = LoadedFiles()
    # Imports of torch wait until here, where a failure can be explained.
    with explained_imports():
        from passviz.worker.forking import do_without_threads, reseed

        do_without_threads()
        import executorch.exir  # noqa: F401

    from passviz.capture.backends import load_backend
    from passviz.worker.checkpoints import Checkpoints
    from passviz.worker.errands import run_errand
    from passviz.worker.run import Run

    checkpoints = Checkpoints(link, files)
    checkpoints.park_warm("executorch")
    with explained_imports():
        backend = load_backend(link.job.request.recipe.backend)
    checkpoints.park_warm("backend", backend.warm_up)
    reseed()
    request = link.job.request
    collect_less()
    with link.open_trace() as file:
        if request.errand:
            run_errand(request, file)
        else:
            run = Run(request, file)
            parks = backend.forks and not request.is_one_off
            run.record(checkpoints.observers(run) if parks else ())
