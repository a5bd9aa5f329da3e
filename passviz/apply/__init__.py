"""Implements `passviz.apply_switches`, which switches passes off without recording anything.

It finds and names passes with the recorder's own hooks, so a switch means the same in both. Start
reading at `block`.
"""
