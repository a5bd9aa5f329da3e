"""The reader of .pte files agrees with ExecuTorch's own deserializer."""

import re
from collections import Counter
from pathlib import Path

import pytest
from executorch.backends.xnnpack.serialization import xnnpack_graph_serialize
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary

from passviz.pte.program import program_of
from passviz.pte.xnnpack import OP_NAMES
from passviz.tools.accuracy.price import price_of
from tests.tools.size import lowerings


@pytest.mark.parametrize("name", ["tied_in_a_data_file", "quantized", "two_methods"])
def test_methods_data_and_cost_are_those_that_executorch_reads(name):
    manager = getattr(lowerings, name)()
    ours, theirs = program_of(manager), deserialize_pte_binary(manager.buffer).program
    kernels, arenas = Counter(), 0
    for method, plan in zip(ours.methods, theirs.execution_plan, strict=True):
        calls = [each.instr_args for each in plan.chains[0].instructions]
        assert [each.kind for each in method.instructions] == [type(c).__name__ for c in calls]
        kernels.update(plan.operators[c.op_index].name for c in calls if hasattr(c, "op_index"))
        arenas += sum(plan.non_const_buffer_sizes[1:])
        values = {i: v.val for i, v in enumerate(plan.values) if isinstance(v.val, schema.Tensor)}
        for tensor, value in zip(method.tensors.values(), values.values(), strict=True):
            at = value.allocation_info
            assert list(tensor.shape) == value.sizes
            assert tensor.place == (at and (at.memory_id, at.memory_offset))
            if value.data_buffer_idx and not at:
                stored = theirs.constant_buffer[value.data_buffer_idx].storage
                assert tensor.data.read() == stored[: tensor.bytes]
        blobs = [theirs.backend_delegate_data[each.processed.index].data for each in plan.delegates]
        assert [each.blob.read() for each in method.delegates] == blobs
    cost = price_of(ours)
    assert (cost.cpu_ops, cost.memory_bytes) == (kernels, arenas)
    assert cost.file_bytes == len(manager.buffer) + sum(map(len, manager._tensor_data.values()))


def test_xnnpacks_ops_have_the_numbers_of_the_installed_schema():
    text = Path(xnnpack_graph_serialize.__file__).with_name("schema.fbs").read_text()
    union = re.search(r"union XNodeUnion \{(.*?)\}", text, re.S)[1]
    installed = dict(enumerate(re.findall(r"^\s*XNN(\w+)", union, re.M), 1))
    shared = installed.keys() & OP_NAMES.keys()
    assert len(shared) > 40
    assert {n: OP_NAMES[n] for n in shared} == {n: installed[n] for n in shared}
