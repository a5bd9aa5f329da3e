"""Draws DOT files with Graphviz. It runs as a script: `python painter.py FORMAT FILE...`.

Graphviz holds the GIL, is not thread-safe, and writes font warnings straight to the terminal that
the TUI is drawing on, so it gets a process of its own.
"""

import sys
from pathlib import Path

import pygraphviz
from pygraphviz import graphviz as library


def paint(extension: str, sources: list[str]) -> None:
    # Unlike AGraph.draw, this leaves freeing to the end of the process: Graphviz takes time
    # quadratic in the number of clusters to free a layout.
    context = library.gvContextWithBuiltins()
    graphs = [pygraphviz.AGraph(filename=source) for source in sources]
    for source, graph in zip(sources, graphs, strict=True):
        if library.gvLayout(context, graph.handle, b"nop2"):
            sys.exit("The layout failed.")
        failed, content = library.gvRenderData(context, graph.handle, extension.encode())
        if failed:
            sys.exit(f"Writing {extension} failed.")
        Path(source).with_suffix(".out").write_bytes(content)


if __name__ == "__main__":
    paint(sys.argv[1], sys.argv[2:])
