"""No backend: converts to the edge dialect, and runs only the user's passes."""

from typing import Any

from executorch.exir import EdgeCompileConfig, to_edge

from passviz.backends.backend import Backend, Programs


def lower(program: Programs, passes: Any) -> None:
    # The result is never run, so operators outside the core set are allowed.
    edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    if passes is not None:
        edge.transform(passes)


BACKEND = Backend(lower, takes_methods=True)
