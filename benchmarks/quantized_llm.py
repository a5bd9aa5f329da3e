"""A user's script that quantizes SmolLM2-135M, in one of several ways, and lowers it.

    python -m benchmarks.quantized_llm WAY SIZE [--truth SAMPLES]

SIZE is `full`, `small` (two layers and 8,192 tokens) or `tiny` (random weights, no download). The
model is ExecuTorch's Llama with a KV cache. With `--truth`, the script lowers nothing. It saves
its samples, and prints the SQNR of the model and of each layer alone, computed without passviz.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.examples.models.llama.source_transformation.quantize import (
    get_quant_embedding_transform,
)
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from torch import nn
from torchao import quantization as ao
from torchao.quantization.pt2e import quantize_pt2e as pt2e
from torchao.quantization.qat import QATConfig

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = {  # layers, vocabulary, width, hidden width, heads and KV heads
    "full": (30, 49152, 576, 1536, 9, 3),
    "small": (2, 8192, 576, 1536, 9, 3),
    "tiny": (1, 8192, 32, 256, 2, 1),
}
_NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "self_attn.q_proj": "attention.wq",
    "self_attn.k_proj": "attention.wk",
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}
_TOKENS = (504, 3575, 282, 4649, 314, 7042, 28, 284)
SAMPLES = [
    (torch.tensor([[token]]), {"input_pos": torch.tensor([position])})
    for position, token in enumerate(_TOKENS)
]


def load(size: str) -> nn.Module:
    layers, vocabulary, width, hidden, heads, kv_heads = _SIZES[size]
    torch.manual_seed(0)
    shape = {"dim": width, "hidden_dim": hidden, "n_heads": heads, "n_kv_heads": kv_heads}
    rope = {"rope_theta": 1e5, "use_hf_rope": True, "max_seq_len": 64, "max_context_len": 64}
    arguments = ModelArgs(
        n_layers=layers, vocab_size=vocabulary, use_kv_cache=True, **shape, **rope
    )
    model = construct_transformer(arguments).eval()
    if size != "tiny":
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = {}
        for name, value in load_file(hf_hub_download(_MODEL, "model.safetensors")).items():
            for theirs, ours in _NAMES.items():
                name = name.replace(theirs, ours)
            weights[name] = value[:vocabulary]
        weights["output.weight"] = weights["tok_embeddings.weight"]
        own = dict(model.named_parameters())
        model.load_state_dict({name: weights[name] for name in own}, strict=False)
    return model


def _grouped() -> Any:
    return ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32))


def _trained(model: nn.Module) -> None:
    ao.quantize_(model, QATConfig(_grouped(), step="prepare"))
    ao.quantize_(model, QATConfig(_grouped(), step="convert"))


_BY_MODULE: dict[str, Callable[[nn.Module], object]] = {
    "weight-only": lambda model: ao.quantize_(model, ao.Int8WeightOnlyConfig()),
    "dynamic": lambda model: ao.quantize_(model, ao.Int8DynamicActivationInt8WeightConfig()),
    "grouped-4-bit": lambda model: ao.quantize_(model, _grouped()),
    "embedding": get_quant_embedding_transform("4,32", quantize_with_hqq=False),
    "qat": _trained,
}


def _layer_of(node: torch.fx.Node) -> str:
    return str([*node.meta["nn_module_stack"].values()][-1][0])


def _through_pt2e(model: nn.Module, way: str, layers: Collection[str]) -> Any:
    """Quantize the given linear layers. Training is only imitated, with the observers running."""
    is_qat, is_dynamic = way == "pt2e-qat", way == "pt2e-dynamic"
    config = get_symmetric_quantization_config(True, is_qat, is_dynamic)
    quantizer = XNNPACKQuantizer().set_operator_type(torch.ops.aten.linear.default, config)
    quantizer.set_filter_function(lambda node: _layer_of(node) in layers)
    module = torch.export.export(deepcopy(model), SAMPLES[0]).module(check_guards=False)
    prepared = (pt2e.prepare_qat_pt2e if is_qat else pt2e.prepare_pt2e)(module, quantizer)
    for each in prepared.modules():  # so that a layer gets the same ranges alone as among others
        getattr(each, "disable_fake_quant", lambda: None)()
    for sample in SAMPLES:
        prepared(*sample)
    return pt2e.convert_pt2e(prepared, use_reference_representation=way == "pt2e-reference")


def _linears(model: nn.Module) -> list[str]:
    return [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]


def quantized(model: nn.Module, way: str) -> Any:
    if way not in _BY_MODULE:
        return _through_pt2e(model, way, _linears(model))
    _BY_MODULE[way](model)
    return model


def _logits(model: nn.Module) -> torch.Tensor:
    return torch.cat([model(*sample) for sample in SAMPLES]).double()


def truth(way: str, size: str) -> dict[str, float]:
    """Return the SQNR with each layer quantized alone, and under the empty name, with all."""
    model, whole = load(size), quantized(load(size), way)
    expected = _logits(model)

    def sqnr(other: nn.Module) -> float:
        return float(
            10 * (expected.square().sum() / (_logits(other) - expected).square().sum()).log10()
        )

    found = {"": sqnr(whole)}
    for name in ["tok_embeddings"] if way == "embedding" else _linears(model):
        if way in _BY_MODULE:
            original = model.get_submodule(name)
            model.set_submodule(name, whole.get_submodule(name))
            found[name] = sqnr(model)
            model.set_submodule(name, original)
        else:
            found[name] = sqnr(_through_pt2e(model, way.replace("reference", "static"), [name]))
    return found


def main(way: str, size: str, *rest: str) -> None:
    if rest:
        torch.save(SAMPLES, rest[1])
        print(json.dumps(truth(way, size)))
        return
    program = torch.export.export(quantized(load(size), way), SAMPLES[0])
    if way == "grouped-4-bit":
        to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
    else:  # XNNPACK does not take all of these, and the figures do not depend on it
        to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with torch.no_grad():
        main(*sys.argv[1:])
