"""Hooks on Inductor, the compiler behind `torch.compile` and AOTInductor."""
