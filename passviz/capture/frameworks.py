"""What the recorder asks about a framework's objects. Each folder of `hooks` has its own answers.

The answers are plain functions and tables, which import no framework and need no recording, so
`reduce` can copy them into a script.
"""

from __future__ import annotations

from passviz.capture.hooks.executorch.objects import (
    BASE_PASS_NAMES,
    LOWERING_FUNCTIONS,
    NODE_HANDLERS,
    PASS_BASE_NAMES,
    PASS_RUNNER_FILES,
    RESULT_FIELDS,
    SCRATCH_META,
    SOURCE_FOLDERS,
    adapted_pass,
    delegated_program,
    dialect_op,
    entry_methods,
    is_pipeline,
    passes_required_after,
    program_result,
    special_text,
    takes_program,
    unwrapped_proxy,
)

__all__ = [
    "BASE_PASS_NAMES",
    "LOWERING_FUNCTIONS",
    "NODE_HANDLERS",
    "PASS_BASE_NAMES",
    "PASS_RUNNER_FILES",
    "RESULT_FIELDS",
    "SCRATCH_META",
    "SOURCE_FOLDERS",
    "adapted_pass",
    "delegated_program",
    "dialect_op",
    "entry_methods",
    "is_pipeline",
    "passes_required_after",
    "program_result",
    "special_text",
    "takes_program",
    "unwrapped_proxy",
]
