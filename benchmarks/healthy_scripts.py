"""Ordinary workflows with no bug, each run as a whole script: `python healthy_scripts.py NAME`.

`benchmarks.faults` checks them all, and counts any error as a false alarm.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn


def _convnet() -> nn.Module:
    first = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(*first, nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4))


def _train(model: Callable[[Tensor], Tensor], parameters: Any, *shape: int) -> None:
    optimizer = torch.optim.SGD(parameters, lr=0.02)
    for _ in range(25):
        optimizer.zero_grad()
        (model(torch.randn(shape)) - 1).square().mean().backward()
        optimizer.step()


def _quantizer(**options: bool) -> Any:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    config = xnnpack.get_symmetric_quantization_config(**options)
    return xnnpack.XNNPACKQuantizer().set_global(config)


def _lower(module: nn.Module, *inputs: Tensor) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    with torch.no_grad():
        program = torch.export.export(module, inputs)
    to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()


def drop_clones(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.clone.default):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)
    module.recompile()


def inline_relus(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_module"):
        if isinstance(module.get_submodule(node.target), nn.ReLU):
            node.op, node.target = "call_function", torch.relu
    module.recompile()


def drop_dropouts(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_module"):
        if isinstance(module.get_submodule(node.target), nn.Dropout):
            node.replace_all_uses_with(node.args[0])
            module.graph.erase_node(node)
    module.recompile()


def post_training_quantization() -> None:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    x = torch.randn(2, 2, 6, 6)
    module = torch.export.export(_convnet().eval(), (x,)).module()
    module = prepare_pt2e(module, _quantizer(is_per_channel=True))
    for _ in range(4):
        module(torch.randn_like(x))
    _lower(convert_pt2e(module), x)


def quantization_aware_training() -> None:
    from torchao.quantization.pt2e import move_exported_model_to_eval
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

    x = torch.randn(4, 2, 6, 6)
    module = prepare_qat_pt2e(
        torch.export.export(_convnet(), (x,)).module(), _quantizer(is_qat=True)
    )
    _train(module, module.parameters(), *x.shape)
    module = convert_pt2e(module)
    move_exported_model_to_eval(module)
    _lower(module, x)


def quantize_in_place() -> None:
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
    from torchao.quantization.granularity import PerGroup

    model = nn.Sequential(nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 8)).eval()
    int4 = {"weight_dtype": torch.int4, "weight_granularity": PerGroup(32)}
    quantize_(model, Int8DynamicActivationIntxWeightConfig(**int4))
    _lower(model, torch.randn(2, 32))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(4, 8)
        self.keys, self.values = nn.Buffer(torch.zeros(6, 4)), nn.Buffer(torch.zeros(6, 4))

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        key, value = self.project(token.clone()).chunk(2, -1)
        self.keys.index_copy_(0, position, key)
        self.values.index_copy_(0, position, value)
        scores = torch.where(torch.arange(6) <= position, token @ self.keys.T, -1e9)
        return scores.softmax(-1) @ self.values


def kv_cache_tried_before_lowering() -> None:
    inputs = torch.randn(1, 4), torch.tensor([1])
    with torch.no_grad():
        module = torch.export.export(Decoder(), inputs).module()
        module(torch.randn(1, 4), torch.tensor([0]))
        drop_clones(module)
        for position in range(3):
            module(torch.randn(1, 4), torch.tensor([position]))
    _lower(module, *inputs)


def training_between_fx_passes() -> None:
    module = fx.symbolic_trace(_convnet())
    inline_relus(module)
    _train(module, module.parameters(), 4, 2, 6, 6)
    drop_dropouts(module.eval())
    module(torch.randn(4, 2, 6, 6))


def training_under_compile() -> None:
    model = _convnet()
    compiled = torch.compile(model)
    _train(compiled, model.parameters(), 4, 2, 6, 6)
    with torch.no_grad():
        compiled.eval()(torch.randn(4, 2, 6, 6))


def transformer_training_under_compile() -> None:
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    _train(torch.compile(model), model.parameters(), 2, 5, 8)


def quantization_then_compile() -> None:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    x, config = torch.randn(3, 8), x86.get_default_x86_inductor_quantization_config()
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2)).eval()
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        module = torch.export.export(model, (x,)).module()
        module = prepare_pt2e(module, x86.X86InductorQuantizer().set_global(config))
        module(x)
        torch.compile(convert_pt2e(module))(x)


SCRIPTS = {
    each.__name__: each
    for each in (
        post_training_quantization,
        quantization_aware_training,
        quantize_in_place,
        kv_cache_tried_before_lowering,
        training_between_fx_passes,
        training_under_compile,
        transformer_training_under_compile,
        quantization_then_compile,
    )
}

if __name__ == "__main__":
    torch.manual_seed(0)
    SCRIPTS[sys.argv[1]]()
