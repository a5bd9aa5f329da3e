"""Results that a replay is given in advance change nothing, views and writes included."""

import torch

from passviz.interpret.frozen import freeze_program
from passviz.interpret.replay import replay


class WritesThroughViews(torch.nn.Module):
    def forward(self, x):
        y = x @ x
        y[0].mul_(2)
        torch.nn.functional.dropout(y, training=False).add_(1)
        y.contiguous().relu_()
        return y.sin()


def test_known_results_give_the_same_outputs_and_are_not_written_to():
    x = torch.randn(3, 3, generator=torch.Generator().manual_seed(0))
    plan = freeze_program(torch.export.export(WritesThroughViews(), (x,)))
    first = replay(plan, [x])
    known = {op: first.values[op] for op in plan.ops[:-2]}
    for _ in range(2):
        assert torch.equal(replay(plan, [x], known=known).outputs[0], WritesThroughViews()(x))

    product = next(op for op in plan.ops if op.operator == "aten::matmul")
    [output] = replay(plan, [x], known={product: torch.zeros(3, 3)}).outputs
    assert torch.equal(output, torch.ones(3, 3).sin())
