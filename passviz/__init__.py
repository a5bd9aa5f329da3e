"""passviz: a debugger for torch.fx and ExecuTorch graph passes."""
