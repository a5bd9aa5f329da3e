"""Hooks on ExecuTorch, and on the torchao quantizers that its lowerings use."""
