"""Writes objects and models as Python source."""
