"""The released import path of the backend API, which `passviz.backends` defines."""

from passviz.backends import Backend, SdkMissing, backend_names, load_backend

__all__ = ["Backend", "SdkMissing", "backend_names", "load_backend"]
