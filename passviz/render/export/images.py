"""Renders pictures as SVG, PNG or PDF with the Graphviz library that pygraphviz bundles."""

from __future__ import annotations

import subprocess
import sys
import zlib
from collections.abc import Iterable, Iterator
from math import sqrt
from pathlib import Path
from tempfile import TemporaryDirectory

from passviz.errors import InputError
from passviz.files import tail
from passviz.outputs import OutputKind
from passviz.render.export.dot import page_size, to_dot
from passviz.render.export.geometry import Picture
from passviz.render.theme import Theme

MAX_PNG_PIXELS = 60_000_000
MAX_PNG_SIDE = 32_000  # Cairo's limit is 32,767
_SHARP_DPI = 144
_LEGIBLE_DPI = 48
_BATCH = 2_000_000  # characters of DOT per Graphviz process, to bound its memory


_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk, which must come first
_PNG_TEXT = b"tEXtSoftware\0passviz"  # a chunk's type and data
_PDF_COMMENT = b"%passviz\n"


def _is_our_pdf(path: Path) -> bool:
    with path.open("rb") as file:
        return f"{_PDF_COMMENT.decode()}startxref" in tail(file, 64)


SVG = OutputKind.starting_with("an SVG from passviz", rb"<\?xml.*<!-- Title: passviz Pages: ")
PNG = OutputKind.starting_with("a PNG from passviz", rb"\x89PNG.{33}" + _PNG_TEXT)
PDF = OutputKind("a PDF from passviz", _is_our_pdf)


def draw(extension: str, pictures: Iterable[Picture], theme: Theme) -> Iterator[bytes]:
    """Yield each picture as the contents of a file of this type."""
    batch: list[str] = []
    for picture in pictures:
        batch.append(to_dot(picture, theme, _resolution(picture) if extension == "png" else None))
        if sum(map(len, batch)) > _BATCH:
            yield from _paint(extension, batch)
            batch = []
    if batch:
        yield from _paint(extension, batch)


def _paint(extension: str, sources: list[str]) -> list[bytes]:
    with TemporaryDirectory(prefix="passviz-") as folder:
        paths = [Path(folder, f"{index}.dot") for index in range(len(sources))]
        for path, source in zip(paths, sources, strict=True):
            path.write_text(source, "utf-8")
        painter = Path(__file__).with_name("painter.py")
        command = [sys.executable, str(painter), extension, *(path.name for path in paths)]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            message = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(
                f"Graphviz could not draw the picture (exit {done.returncode}): {message} "
                "Try --crop, or export .dot or .html, which do not need it."
            )
        return [_marked(extension, path.with_suffix(".out").read_bytes()) for path in paths]


def _marked(extension: str, content: bytes) -> bytes:
    """Mark a PNG or a PDF as made by passviz. An SVG already has the DOT graph's name in it."""
    if extension == "png":
        length, checksum = len(_PNG_TEXT) - 4, zlib.crc32(_PNG_TEXT)
        chunk = length.to_bytes(4, "big") + _PNG_TEXT + checksum.to_bytes(4, "big")
        return content[:_PNG_HEADER_BYTES] + chunk + content[_PNG_HEADER_BYTES:]
    if extension == "pdf":
        # A comment here comes after every object, so it does not invalidate their offsets.
        objects, keyword, end = content.rpartition(b"startxref")
        return objects + _PDF_COMMENT + keyword + end
    return content


def _resolution(picture: Picture) -> int:
    width, height = (points / 72 + 0.5 for points in page_size(picture))
    dpi = min(_SHARP_DPI, MAX_PNG_SIDE / max(width, height), sqrt(MAX_PNG_PIXELS / width / height))
    if dpi < _LEGIBLE_DPI:
        raise InputError(
            f"The picture of {picture.title} has {len(picture.drawing.boxes):,} boxes, too many "
            "for a legible PNG. Export .svg or .html, or crop it with --crop --context 0."
        )
    return int(dpi)
