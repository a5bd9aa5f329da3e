"""Writes live objects and models as Python source."""
