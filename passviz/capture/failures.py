"""Describes an exception: its real cause, the pass's line, and the current node."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from types import FrameType

from torch import fx

from passviz.capture.locations import is_framework, own_frame
from passviz.capture.pass_objects import has_class_hook
from passviz.capture.snapshots.identity import Ancestry
from passviz.capture.sources import Sources
from passviz.capture.tracebacks import format_without_us, is_ours, message_of, real_cause
from passviz.errors import RunStopped, SdkMissing
from passviz.trace import Error
from passviz.trace.writer import encodable

_MAX_MESSAGE_CHARS = 4_000
_MAX_TRACEBACK_CHARS = 40_000
_CONSTRUCTORS = ("__init__", "__post_init__")
_NODE_VARIABLES = ("node", "n")


def is_stop(error: BaseException) -> bool:
    """Return whether the lowering was interrupted or lacks an SDK, as opposed to having failed."""
    return isinstance(real_cause(error), (KeyboardInterrupt, RunStopped, SdkMissing))


def describe_error(
    raised: BaseException, ranks: Mapping[str, int], sources: Sources, ancestry: Ancestry
) -> Error:
    error = real_cause(raised)
    lines = dict(traceback.walk_tb(error.__traceback__))
    frames = list(reversed(lines))
    frame = _most_relevant_frame(frames, ranks)
    return Error(
        type(error).__name__,
        encodable(message_of(error)[:_MAX_MESSAGE_CHARS]),
        sources.name((frame.f_code.co_filename, lines[frame]), embed=bool(ranks))
        if frame
        else None,
        _current_node(frames, ranks, ancestry),
        encodable(format_without_us(error)[-_MAX_TRACEBACK_CHARS:]),
    )


def failing_function(raised: BaseException) -> str:
    """Name a failure outside any pass after the pass whose constructor raised it, or else after the
    function that `Error.at` lies in."""
    frames = [frame for frame, _ in traceback.walk_tb(real_cause(raised).__traceback__)][::-1]
    relevant = _most_relevant_frame(frames, {})
    for frame in frames:
        built = frame.f_locals.get("self") if frame.f_code.co_name in _CONSTRUCTORS else None
        if built is not None and (has_class_hook(built) or frame is relevant):
            return type(built).__name__
    return relevant.f_code.co_name if relevant else "the lowering"


def _most_relevant_frame(frames: list[FrameType], ranks: Mapping[str, int]) -> FrameType | None:
    theirs = (frame for frame in frames if not is_ours(frame.f_code.co_filename))
    return own_frame(frames, ranks) or next(theirs, None)


def _current_node(
    frames: list[FrameType], ranks: Mapping[str, int], ancestry: Ancestry
) -> int | None:
    """Find the node that was being worked on, among the frames' local variables. A node that an
    interpreter was running is preferred to one that the pass's own code refers to."""

    def held(frame: FrameType, names: tuple[str, ...] | None) -> Iterator[int]:
        for name, value in frame.f_locals.items():
            wanted = isinstance(value, fx.Node) and (names is None or name in names)
            if wanted and (identity := ancestry.known(value)):
                yield from (each.id for each in [identity, *identity.known_parents()] if each.id)

    running = [frame for frame in frames if frame.f_code.co_name == "run_node"]
    own = [frame for frame in frames if frame.f_code.co_filename in ranks]
    others = [frame for frame in frames if not is_framework(frame.f_code.co_filename)]
    searches = [
        (running, _NODE_VARIABLES),
        (own, _NODE_VARIABLES),
        (own, None),
        (others, _NODE_VARIABLES),
    ]
    searches += [(frames, _NODE_VARIABLES)]
    found = (i for group, names in searches for frame in group for i in held(frame, names))
    return next(found, None)
