"""Finds the dynamic dimensions of a program's inputs, and preserves them when exporting again."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import bound_sympy


def input_values(program: ExportedProgram) -> list[Any]:
    placeholders = program.graph.find_nodes(op="placeholder")
    return [
        node.meta.get("val")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True)
        if spec.kind is InputKind.USER_INPUT
    ]


def export_again(
    module: torch.nn.Module, program: ExportedProgram, inputs: Any, strict: bool = False
) -> ExportedProgram:
    """Export a module derived from `program`, with the same dynamic shapes.

    `inputs` is (args, kwargs).
    """
    shapes = ShapesCollection()
    for example, value in zip(pytree.tree_leaves(inputs), input_values(program), strict=True):
        if dims := dynamic_dims(value, program):
            shapes[example] = dims
    return torch.export.export(
        module, *inputs, dynamic_shapes=shapes if len(shapes) else None, strict=strict
    )


def dynamic_dims(value: Any, program: ExportedProgram) -> dict[int, Any]:
    ranges = _size_ranges(value, program)
    return {index: Dim.AUTO(min=low, max=high) for index, (low, high) in ranges.items()}


def has_unbounded_input(program: ExportedProgram) -> bool:
    return any(
        high is None
        for value in input_values(program)
        for _, high in _size_ranges(value, program).values()
    )


def _size_ranges(value: Any, program: ExportedProgram) -> dict[int, tuple[int, int | None]]:
    ranges = {}
    for index, size in enumerate(getattr(value, "shape", ())):
        if isinstance(size, torch.SymInt):
            bounds = bound_sympy(size.node.expr, program.range_constraints)
            low, high = bounds.lower, bounds.upper
            ranges[index] = (
                int(low) if low.is_Integer else 0,
                int(high) if high.is_Integer else None,
            )
    return ranges
