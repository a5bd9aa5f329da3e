"""Nodes, graphs, steps and traces as frozen data, and the file that holds them.

Both sides of passviz build on this package, so it imports neither of them.
"""

from passviz.trace.finding import Finding
from passviz.trace.graph import Delta, Graph, GraphInfo
from passviz.trace.node import Binding, Call, Constant, Node, Origin, Ref, Symbol, Value
from passviz.trace.reader import TraceReader, load
from passviz.trace.recipe import Outcome, Recipe
from passviz.trace.step import Error, Match, Source, Step
from passviz.trace.trace import Trace

__all__ = [
    "Binding",
    "Call",
    "Constant",
    "Delta",
    "Error",
    "Finding",
    "Graph",
    "GraphInfo",
    "Match",
    "Node",
    "Origin",
    "Outcome",
    "Recipe",
    "Ref",
    "Source",
    "Step",
    "Symbol",
    "Trace",
    "TraceReader",
    "Value",
    "load",
]
