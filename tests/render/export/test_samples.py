"""Pictures of real lowerings."""

from xml.etree import ElementTree

from passviz.analysis.select import find_step
from passviz.render.export.formats import export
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
