"""Hooks on `torch.compile`: on Inductor, AOTInductor and other backends."""
