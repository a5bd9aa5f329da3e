"""A worker's life: take a job from the viewer, record it, leave. Its argument is their socket."""

from __future__ import annotations

import faulthandler
import socket
import sys
import traceback

from passviz.errors import InputError
from passviz.trace.protocol import BadInput, Broke
from passviz.worker.link import Link
from passviz.worker.loaded_files import LoadedFiles
from passviz.worker.versions import explained_imports


def main() -> None:
    faulthandler.enable()
    link = Link(socket.socket(fileno=int(sys.argv.pop())))
    try:
        _serve(link)
    except InputError as error:
        link.leave(BadInput(str(error)))
    except KeyboardInterrupt:
        link.leave(Broke("It was interrupted."))
    except BaseException as error:
        traceback.print_exc()
        link.leave(Broke(f"The worker raised {type(error).__name__}: {error}"))
    link.leave()


def _serve(link: Link) -> None:
    files = LoadedFiles()
    with explained_imports():
        import torch

        # A process that has used torch's thread pool hangs after a fork. Runs that are never
        # forked do without it too, so that all of them give the same numbers.
        torch.set_num_threads(1)
        import executorch.exir  # noqa: F401

    from passviz.capture.backends import load_backend
    from passviz.worker.checkpoints import Checkpoints
    from passviz.worker.run import Run

    checkpoints = Checkpoints(link, files)
    checkpoints.park_warm("executorch")
    with explained_imports():
        backend = load_backend(link.job.request.recipe.backend)
    checkpoints.park_warm("backend", backend.warm_up)
    with link.open_trace() as file:
        run = Run(link.job.request, file)
        run.record(checkpoints.observers(run) if backend.forks else ())


if __name__ == "__main__":
    main()
