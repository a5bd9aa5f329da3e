"""The old place of `passviz.backends.dynamic`, for as long as reduce imports it from here."""

from passviz.backends.dynamic import dynamic_dims

__all__ = ["dynamic_dims"]
