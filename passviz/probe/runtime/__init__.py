"""Runs the finished program on ExecuTorch's runtime, and narrows a wrong result to an op."""
