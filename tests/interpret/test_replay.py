"""A replay spares work where it can, and its results stay the same, views and writes included."""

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


class WritesToAWeight(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.written = (torch.nn.Parameter(torch.ones(2, 2), False) for _ in range(2))

    def forward(self, x):
        y = x @ self.read
        self.written[0].add_(1)
        return y.sin().mul_(self.written)


def test_only_what_a_write_can_reach_is_copied():
    model, x = WritesToAWeight(), torch.ones(2, 2)
    run = replay(freeze_program(torch.export.export(model, (x,))), [x])
    ops = {op.name: op for op in run.plan.ops}
    assert run.values[ops["p_read"]] is ops["p_read"].held
    assert torch.equal(ops["p_written"].held, x) and torch.equal(model.written, x)
    assert torch.equal(run.values[ops["sin"]], (2 * x).sin())
    assert torch.equal(run.outputs[0], model(x))
