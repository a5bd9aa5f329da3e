"""Small lowerings whose bytes are known. Each function returns its ExecutorchProgramManager."""

import executorch.kernels.quantized  # noqa: F401  (it registers the out variants)
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn
from torch.export import Dim, export
from torchao.quantization import (
    Int8DynamicActivationIntxWeightConfig,
    IntxWeightOnlyConfig,
    PerGroup,
    quantize_,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Net(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def for_xnnpack(programs, constant_methods=None, **config):
    edge = to_edge_transform_and_lower(
        programs, partitioner=[XnnpackPartitioner()], constant_methods=constant_methods
    )
    return edge.to_executorch(ExecutorchBackendConfig(**config))


def _tied():
    net = Net(
        lambda m, x: m.scores(m.words(x)),
        words=nn.Embedding(100, 16),
        scores=nn.Linear(16, 100, bias=False),
    )
    net.scores.weight = net.words.weight
    return export(net, (torch.tensor([[1, 2]]),))


def tied():
    return for_xnnpack(_tied())


def tied_in_a_data_file():
    return for_xnnpack(_tied(), external_constants=True, extract_delegate_segments=False)


def tied_and_shared():
    """In one .ptd file, the CPU and the delegate read the same copy."""
    program = _tied()
    module = program.module()
    delegate_external_constants_pass_unlifted(module, lambda node: "weights")
    program = export(module, program.example_inputs[0])
    return for_xnnpack(program, external_constants=lambda node: "weights")


def _with_int4_head(embedding_config=None):
    """The head is quantized from the embedding's values, as in a language model."""
    net = Net(
        lambda m, x: m.head(m.other(m.words(x))),
        words=nn.Embedding(640, 64),
        other=nn.Linear(64, 64),
        head=nn.Linear(64, 640, bias=False),
    )
    net.head.weight.data.copy_(net.words.weight)
    if embedding_config:
        quantize_(net, embedding_config, lambda module, _: module is net.words)
    int4 = Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32))
    quantize_(net, int4, lambda module, _: module is net.head)
    program = export(net, (torch.tensor([[1, 2]]),))
    return for_xnnpack(program, do_quant_fusion_and_const_prop=True)


def float_embedding():
    return _with_int4_head()


def int4_embedding():
    return _with_int4_head(IntxWeightOnlyConfig(torch.int4, PerGroup(16)))


def int4_on_the_cpu():
    """Nothing packs this weight, and its zero points are stored."""
    ops = torch.ops.quantized_decomposed
    net = Net(
        lambda m, x: x + ops.dequantize_per_channel(m.w, m.s, m.z, 0, -8, 7, torch.int8),
        w=torch.randint(-8, 8, (64, 64), dtype=torch.int8),
        s=torch.rand(64),
        z=torch.randint(-2, 2, (64,)),
    )
    return to_edge(export(net, (torch.ones(64),))).to_executorch()


def with_constants(*tensors):
    net = Net(
        lambda m, x: [buffer[x] for buffer in m.buffers()],
        **{f"t{i}": tensor for i, tensor in enumerate(tensors)},
    )
    return to_edge(export(net, (torch.tensor([0]),))).to_executorch()


def half_convolution():
    net = Net(lambda m, x: m.conv(x), conv=nn.Conv2d(8, 8, 3, bias=False)).half()
    return for_xnnpack(export(net, (torch.randn(1, 8, 4, 4).half(),)))


class WeightsInsideBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        weights = edge_program.state_dict.values()
        return PreprocessResult(b"".join(w.detach().numpy().tobytes() for w in weights) + b"end")


class TakesProducts(Partitioner):
    def partition(self, exported_program):
        for node in exported_program.graph.nodes:
            if node.op == "call_function" and "embedding" not in str(node.target):
                node.meta["delegation_tag"] = "all"
        tag_constant_data(exported_program)
        tags = {"all": DelegationSpec(WeightsInsideBackend.__name__, [])}
        return PartitionResult(exported_program, tags)


def tied_inside_a_blob():
    return to_edge(_tied()).to_backend(TakesProducts()).to_executorch()


def _convolutions():
    norm = nn.BatchNorm2d(8)
    norm.running_var.uniform_(0.5, 2)
    norm.running_mean.normal_()
    net = Net(
        lambda m, x: m.third(m.second(m.norm(m.first(x)).relu())),
        first=nn.Conv2d(8, 8, 3, bias=False),
        norm=norm,
        second=nn.Conv2d(8, 8, 3),
        third=nn.Conv2d(8, 8, 3),
    )
    return export(net, (torch.randn(1, 8, 9, 9),))


def convolutions():
    return for_xnnpack(_convolutions())


def quantized():
    program = _convolutions()
    inputs = program.example_inputs[0]
    config = get_symmetric_quantization_config(is_per_channel=True)
    prepared = prepare_pt2e(program.module(), XNNPACKQuantizer().set_global(config))
    prepared(*inputs)
    return for_xnnpack(export(convert_pt2e(prepared), inputs))


def ethos_u(memory_mode):
    from executorch.backends.arm import quantizer
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner

    target = "ethos-u55-128" if memory_mode == "Shared_Sram" else "ethos-u85-256"
    spec, inputs = EthosUCompileSpec(target, memory_mode=memory_mode), (torch.randn(1, 3, 9, 9),)
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3)).eval()
    chosen = quantizer.EthosUQuantizer(spec)
    chosen.set_global(quantizer.get_symmetric_quantization_config())
    prepared = prepare_pt2e(export(net, inputs).module(), chosen)
    prepared(*inputs)
    program = export(convert_pt2e(prepared), inputs)
    return to_edge_transform_and_lower(
        program, partitioner=[EthosUPartitioner(spec)]
    ).to_executorch()


def folded():
    """Folding stores `table` as float32, and `square` both ways round."""
    net = Net(
        lambda m, x: (x @ m.table.float() @ m.square) @ m.square.t(),
        table=torch.randint(-9, 9, (32, 16), dtype=torch.int8),
        square=torch.randn(16, 16),
    )
    return _with_constants_folded(export(net, (torch.randn(2, 32),)))


def sliced():
    net = Net(lambda m, x: x @ m.both[:16] @ m.both[16:], both=torch.randn(32, 16))
    return _with_constants_folded(export(net, (torch.randn(2, 16),)))


def _with_constants_folded(program):
    edge = to_edge(program)
    constant_prop_pass(edge.exported_program())
    return edge.to_executorch()


def two_methods():
    """`grow` has two dynamic sizes, and `count` a branch and a buffer that it changes."""

    def count(m, x):
        m.total.add_(x.sum(0))
        wide = lambda x: (x.repeat(50, 1).sin()).sum(0)  # noqa: E731
        return torch.cond(x.sum() > 0, wide, lambda x: x.sum(0), (x,)) + m.total

    sizes = ({0: Dim("rows", max=64), 1: Dim("columns", max=1000)},)
    grow = Net(lambda m, x: x.float().cos().sum(), unused=torch.ones(3))
    programs = {
        "grow": export(grow, (torch.ones(2, 3, dtype=torch.uint8),), dynamic_shapes=sizes),
        "count": export(Net(count, total=torch.arange(4.0)), (torch.ones(2, 4),)),
    }
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    return to_edge(programs, constant_methods={"ids": torch.arange(5)}).to_executorch(config)
