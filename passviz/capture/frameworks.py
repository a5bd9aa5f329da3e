"""Collects what the recorder needs to know about each framework's objects.

These are plain functions and tables from the folders of `hooks`. They import no framework and work
without a recording.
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
