"""What the passes printed."""

from __future__ import annotations

from pathlib import Path

from rich.text import Text

from passviz.files import tail
from passviz.tui.listings.lines import Lazy, Listing, line

_TAIL_BYTES = 1 << 18


def output_listing(log_path: Path | None) -> Listing:
    if log_path is None:
        return Listing([line(("A trace holds no printed output. Run it again with r.", "muted"))])
    try:
        with log_path.open("rb") as log:
            rows = tail(log, _TAIL_BYTES).splitlines()
            skipped = log.tell() > _TAIL_BYTES
    except OSError:
        return Listing([line(("The output of that run is gone.", "muted"))])
    if not rows:
        return Listing([line(("The passes have printed nothing.", "muted"))])
    lines = Lazy(len(rows), lambda i: line(Text.from_ansi(rows[i]).plain.expandtabs()))
    caption = f"the last {_TAIL_BYTES >> 10} KiB" if skipped else ""
    return Listing(lines, max(map(len, rows)) + 2, len(rows) - 1, caption)
