"""What the passes printed."""

from __future__ import annotations

from pathlib import Path

from rich.text import Text

from passviz.tui.listings.lines import Lazy, Listing, line

_TAIL_BYTES = 1 << 18


def output_listing(log_path: Path | None) -> Listing:
    if log_path is None:
        return Listing([line(("A trace holds no printed output. Run it again with r.", "muted"))])
    try:
        with log_path.open("rb") as log:
            skipped = log.seek(max(0, log_path.stat().st_size - _TAIL_BYTES))
            rows = log.read(_TAIL_BYTES).decode(errors="replace").splitlines()
    except OSError:
        return Listing([line(("The output of that run is gone.", "muted"))])
    if not rows:
        return Listing([line(("The passes have printed nothing.", "muted"))])
    lines = Lazy(len(rows), lambda i: line(Text.from_ansi(rows[i]).plain.expandtabs()))
    caption = f"the last {_TAIL_BYTES >> 10} KiB" if skipped else ""
    return Listing(lines, max(map(len, rows)) + 2, len(rows) - 1, caption)
