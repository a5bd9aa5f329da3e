"""Hooks on torch.fx and torch.export, which every framework builds on."""
