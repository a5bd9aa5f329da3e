"""ExecuTorch's export_llm, whose source transformations quantize the model and change it."""

import json

import pytest
import torch
from executorch.examples.models.llama import export_llama_lib
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.extension.llm.export.config.llm_config import LlmConfig
from omegaconf import OmegaConf

from passviz.tools.accuracy.result import methods_of
from tests.tools.accuracy import quantizing as q

PARAMS = {"dim": 64, "hidden_dim": 256, "n_heads": 2, "n_layers": 1, "vocab_size": 64}
CALL = torch.tensor([[2, 3, 4]]), {"input_pos": torch.tensor([0])}


def test_the_loaded_model_is_the_reference_and_a_fix_is_a_change_of_options(tmp_path):
    def prepared(*changes):
        config = OmegaConf.merge(OmegaConf.structured(LlmConfig), options, *changes)
        config = OmegaConf.to_object(config)
        _, quantizers, _ = export_llama_lib.get_quantizer_and_quant_params(config)
        return export_llama_lib._prepare_for_llama_export(config).export().pt2e_quantize(quantizers)

    def true(*changes):
        with torch.no_grad():
            return q.sqnr(original(*CALL), prepared(*changes).pre_autograd_graph_module(*CALL))

    torch.manual_seed(0)
    original = construct_transformer(
        ModelArgs(**PARAMS, use_kv_cache=True, enable_dynamic_shape=True)
    ).eval()
    torch.save(dict(original.named_parameters()), tmp_path / "weights.pth")
    (tmp_path / "params.json").write_text(json.dumps(PARAMS))
    options = {
        "base": {"checkpoint": f"{tmp_path}/weights.pth", "params": f"{tmp_path}/params.json"},
        "model": {"use_kv_cache": True, "use_sdpa_with_kv_cache": True, "quantize_kv_cache": True},
        "quantization": {"qmode": "8da4w", "group_size": 32, "use_hqq": False},
    }
    [method] = methods_of(q.recorded(prepared, trials=1))

    assert method.sqnr == pytest.approx(true(), abs=0.01)
    assert len(method.layers) == 8 and method.layers[0].module == "output"
    [cache] = method.stages
    only_cache = true({"quantization": {"qmode": None}})
    assert cache.output_sqnr == pytest.approx(only_cache, abs=0.01)
    assert method.fix.sqnr == pytest.approx(true(OmegaConf.create(method.fix.setting)), abs=0.01)
    assert method.fix.gain > 10
