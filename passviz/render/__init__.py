"""Turns traces into output: `text`, JSON `documents`, the terminal `diagram` and file `export`s.

The modules beside those packages hold what they share: labels, colours, and `step_graph`, which
decides what a drawing of a step shows. Nothing here depends on Textual or on workers.
"""
