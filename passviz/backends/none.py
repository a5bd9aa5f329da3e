"""No lowering: only the user's passes, on the edge graph."""

from typing import Any

from executorch.exir import EdgeCompileConfig, to_edge

from passviz.backends.backend import Backend, Programs


def lower(program: Programs, passes: Any) -> None:
    # No runtime will see the result, so operators outside the core set are welcome.
    edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    if passes is not None:
        edge.transform(passes)


BACKEND = Backend(lower, takes_methods=True)
