"""Hands the answer to a task back to the viewer."""

from __future__ import annotations

from pathlib import Path

from msgspec import json

from passviz.worker.containment import Containment


def write_answer(path: str, answer: object) -> None:
    """Write an answer as JSON. Paths into this worker's private copy become the real paths."""
    assert Containment.active
    text = Containment.active.view.real_path(json.encode(answer).decode())
    Path(path).write_text(text, encoding="utf-8")
