"""Attaches the recorder to each framework, with one folder per framework.

The frameworks' private names are used only here. If one of them has moved, the trace says so.
"""
