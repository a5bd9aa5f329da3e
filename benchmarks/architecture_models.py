"""Real architectures as their libraries define them, tiny and with random weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

VOCABULARY = 64
ENCODER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


class Architecture(NamedTuple):
    export: Callable[[], ExportedProgram]
    backend: str = "xnnpack"
    quantize: bool = False


class FirstOutput(nn.Module):
    """Wraps a model to return a plain tensor, so that its .pt2 loads without `transformers`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs)[0]


def _first_output(model: nn.Module, *inputs: Any) -> ExportedProgram:
    return export(FirstOutput(model).eval(), inputs)


def _tokens(count: int = 6) -> Tensor:
    return torch.randint(VOCABULARY, (1, count))


def vit() -> ExportedProgram:
    config = transformers.ViTConfig(image_size=16, patch_size=8, **ENCODER)
    model = transformers.ViTForImageClassification(config)
    return export(model.eval(), (torch.randn(1, 3, 16, 16),))


def bert() -> ExportedProgram:
    config = transformers.BertConfig(vocab_size=VOCABULARY, **ENCODER)
    mask = torch.tensor([[1, 1, 1, 1, 0, 0]])
    return _first_output(transformers.BertModel(config), _tokens(), mask)


def gpt2() -> ExportedProgram:
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=16, n_head=2, n_layer=1, n_positions=16, use_cache=False
    )
    return _first_output(transformers.GPT2LMHeadModel(config), _tokens())


def whisper_encoder() -> ExportedProgram:
    config = transformers.WhisperConfig(
        d_model=16,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=32,
        encoder_layers=1,
        decoder_layers=1,
        max_source_positions=8,
        num_mel_bins=8,
    )
    return _first_output(transformers.WhisperModel(config).encoder, torch.randn(1, 8, 16))


def llama() -> ExportedProgram:
    """Export Llama with a KV cache in mutable buffers, and a dynamic sequence length."""
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_key_value_heads=1, **ENCODER)
    model = transformers.LlamaForCausalLM(config).eval()
    model.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 16},
    )
    length = Dim("length", max=15)
    return export(
        TorchExportableModuleWithStaticCache(model),
        (),
        {"input_ids": _tokens(3), "cache_position": torch.arange(3)},
        dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
        strict=True,  # or the cache is held twice, as buffers and as constants
    )


def t5_encoder() -> ExportedProgram:
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2
    )
    return _first_output(transformers.T5EncoderModel(config), _tokens())


def convnext() -> ExportedProgram:
    stage = torchvision.models.convnext.CNBlockConfig
    model = torchvision.models.ConvNeXt([stage(8, 16, 1), stage(16, None, 1)], num_classes=4)
    return export(model.eval(), (torch.randn(1, 3, 32, 32),))


def mobilenet_v2() -> ExportedProgram:
    blocks = [[1, 8, 1, 1], [2, 16, 2, 2]]  # expansion, channels, count, stride
    model = torchvision.models.MobileNetV2(4, 0.5, blocks)
    return export(model.eval(), (torch.randn(1, 3, 32, 32),))


ARCHITECTURES = {
    "vit": Architecture(vit),
    "bert": Architecture(bert),
    "gpt2": Architecture(gpt2),
    "whisper-encoder": Architecture(whisper_encoder),
    "llama": Architecture(llama),
    "mobilenet-v2": Architecture(mobilenet_v2, "ethos-u55", quantize=True),
    "t5-encoder": Architecture(t5_encoder, "portable"),
    "convnext": Architecture(convnext, quantize=True),
}
