"""Finds the condition that rejected a node, by tracing the real pass or partitioner.

Its functions are recompiled with a probe around each condition. A probe receives the values that
the code computes anyway, so nothing is evaluated twice. `instrument` and `probes` insert the
probes, `tracer` builds a tree of `scopes` from their reports, `causes` picks the deciding condition
from that tree, and `describe` turns it into data for the trace.
"""
