"""Pictures of real lowerings."""

import re
from xml.etree import ElementTree

from passviz.analysis.select import find_step
from passviz.analysis.subgraphs import delegation
from passviz.render.export.formats import export
from passviz.render.export.picture import compose
from passviz.render.export.selection import ExportOptions
from passviz.render.theme import load_theme


def test_the_batch_norm_is_a_ghost_in_the_picture_of_its_fusion(sample_trace, tmp_path):
    trace = sample_trace("tour")
    paths = export(trace, tmp_path, None, None, load_theme("light"))
    fusion = find_step(trace, "FuseBatchNormPass")
    path = tmp_path / f"{fusion.id:03}-FuseBatchNormPass.svg"
    assert path in paths
    texts = list(ElementTree.parse(path).getroot().itertext())
    assert any(text.startswith("- _native_batch_norm") for text in texts)
    assert {"~ convolution", "+ conv_weight_fused_bn"} <= set(texts)


def test_the_upsample_rewrite_is_one_small_picture_with_its_shapes(sample_trace, tmp_path):
    trace = sample_trace("upsample")
    rewrite = trace.children(find_step(trace, "ConvertToUpsampleBilinear2d"))[0]
    [path] = export(trace, tmp_path / "rewrite.svg", rewrite, None, load_theme("light"))
    picture = ElementTree.parse(path).getroot()
    width, height = (float(picture.get(side).removesuffix("pt")) for side in ("width", "height"))
    assert width <= 1000 and height <= 700
    texts = set(picture.itertext())
    assert {"image", "f32[1,3,4,6]", "+ upsample_bilinear2d", "≈f32[1,3,8,12]"} <= texts
    assert any(re.match(r"◆ \d\d matched", text) for text in texts)


def test_the_partition_step_folds_what_was_delegated_and_shows_the_rest(sample_trace):
    trace = sample_trace("tour")
    step = next(s for s in trace.steps if not trace.children(s) and delegation(trace, s))
    boxes = compose(trace, step, None, ExportOptions()).drawing.boxes
    assert {node for box in boxes for node in box.members} >= delegation(trace, step).keys()
    assert "repeat" in [box.lines[0].text for box in boxes]
