"""Compiles for tests. Most build no C++: every op falls back to eager, after the same passes."""

import pytest
import torch

import passviz


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def compiled_trace():
    """`compiled_trace(function, *inputs, ...)` records one call, and a backward where it has one.

    It gives the trace and what the call returned or raised. `config` is Inductor's.
    """

    def compiled_trace(function, *inputs, config=None, dynamic=None, kernels=False, **options):
        torch._dynamo.reset()
        patches = {"fallback_by_default": not kernels, **(config or {})}
        with torch._inductor.config.patch(patches), passviz.record(**options) as recording:
            try:
                result = torch.compile(function, dynamic=dynamic)(*inputs)
                if isinstance(result, torch.Tensor) and result.requires_grad:
                    result.sum().backward()
            except torch._dynamo.exc.BackendCompilerFailed as error:
                result = error
        return recording.trace, result

    return compiled_trace
