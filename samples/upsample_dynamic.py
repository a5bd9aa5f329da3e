"""ConvertToUpsampleBilinear2d matches a resize with a dynamic size, and then raises on it."""

from torch.export import ExportedProgram

from passviz.samples.upsample import PASSES, add_pattern, decomposed

__all__ = ["PASSES", "program"]


def program() -> ExportedProgram:
    add_pattern(dynamic=True)
    return decomposed(1, dynamic=True)
