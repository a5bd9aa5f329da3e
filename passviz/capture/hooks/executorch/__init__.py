"""All that is known of ExecuTorch, and of the torchao quantizers that its flows use."""
