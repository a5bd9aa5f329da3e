"""Renders DOT files with Graphviz. Run it as a script: `python painter.py FORMAT FILE...`.

Graphviz gets its own process because it holds the GIL, is not thread-safe, and writes font warnings
directly to the terminal that the TUI is using.
"""

import sys
from pathlib import Path

import pygraphviz
from pygraphviz import graphviz as library


def paint(extension: str, sources: list[str]) -> None:
    # AGraph.draw would free each layout, which takes time quadratic in the number of clusters.
    # Calling the library directly leaves that to the end of the process.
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
