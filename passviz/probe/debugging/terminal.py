"""Borrows the user's terminal from the viewer, for the rest of the run."""

from __future__ import annotations

import os
import socket
import sys

from passviz.trace.writer import TraceWriter

_STANDARD_STREAMS = 3


def borrow_terminal(address: str, writer: TraceWriter, note: str) -> socket.socket:
    """The viewer stands aside for as long as the returned connection is open."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    connection.sendall(b"%d\n" % os.getpid())
    os.register_at_fork(after_in_child=connection.close)
    # The viewer looks for a borrower whenever the trace grows.
    writer.note(note)
    writer.flush()
    _, descriptors, _, _ = socket.recv_fds(connection, 1, _STANDARD_STREAMS)
    sys.stdout.flush()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    return connection
