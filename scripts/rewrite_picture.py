"""Draws docs/images/rewrite.svg from a recording of the upsample sample.

The picture has its own background, so it is legible on both light and dark pages.
"""

from pathlib import Path

from passviz import samples
from passviz.protocol.request import Request
from passviz.render.export.formats import export
from passviz.render.theme import load_theme
from passviz.session.recording import Recording

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "rewrite.svg"


def main() -> None:
    with Recording(Request(samples.recipe("upsample"))) as recording:
        trace = recording.wait()
    rewrite = trace.children(trace.step("ConvertToUpsampleBilinear2d"))[0]
    export(trace, PICTURE, rewrite, None, load_theme("light"))


if __name__ == "__main__":
    main()
