"""Reads ExecuTorch's .pte and .ptd files, on disk or still in memory, without importing torch.

ExecuTorch's own deserializer needs torch, copies every weight, and does not look inside a
delegate's blob. Flatbuffer schemas only ever gain fields, so the field numbers here stay valid.
"""
