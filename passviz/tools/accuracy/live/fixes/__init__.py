"""Tries other ways to quantize a method, and prices them by lowering it again."""
