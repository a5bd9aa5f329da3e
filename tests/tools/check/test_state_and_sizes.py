"""Faults that one call, at one size and down one branch, does not show."""

import torch
from torch.export import Dim, export

from passviz.tools.check import unchecked
from passviz.tools.check.result import runtime_agrees
from tests.models import Function, exported
from tests.tools.check import cases, healthy
from tests.tools.check.test_checks import mine, wave_of_any_batch
from tests.tools.check.test_upstream_faults import needs

METHODS = """
    import sys, torch
    from executorch.exir import ExecutorchBackendConfig, to_edge
    from executorch.exir.passes import MemoryPlanningPass

    class Write(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.slots = torch.nn.Buffer(torch.zeros(4, 2))

        def forward(self, row, at):
            self.slots.index_copy_(0, at, row)
            return row.sum()

    class Peek(Write):
        def forward(self, at):
            return self.slots[at].tanh()

    at = torch.tensor([1])
    write = torch.export.export(Write(), (torch.randn(1, 2), at))
    edge = to_edge({"write": write, "peek": torch.export.export(Peek(), (at,))})
    planner = MemoryPlanningPass(share_mutable_buffers=sys.argv[1] == "shared")
    edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planner))
"""
THRIFTY = """
    import torch
    from executorch.exir import ExecutorchBackendConfig, to_edge
    from executorch.exir.passes import MemoryPlanningPass

    class Skip(torch.nn.Module):
        def forward(self, x):
            kept = x.sin()
            return x.cos().exp() + kept

    class Thrifty(MemoryPlanningPass):
        def run(self, module, *args, **kwargs):
            result = super().run(module, *args, **kwargs)
            specs = {node.name: node.meta.get("spec") for node in module.graph.nodes}
            specs["aten_cos_default"].mem_offset = specs["aten_sin_default"].mem_offset
            return result

    planner = Thrifty(allow_lifetime_and_storage_overlap=True)
    edge = to_edge(torch.export.export(Skip(), (torch.randn(8),)))
    edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planner))
"""


def test_a_lost_cache_shows_on_the_second_call(check):
    (error,) = check(healthy.cache, passes=mine("ForgetsThePast")).errors
    assert error.culprit == "ForgetsThePast"
    assert "on a second call" in error.message


def test_buffers_are_compared_as_well_as_outputs(check):
    (error,) = check(healthy.cache, passes=mine("stores_nothing")).errors
    assert error.culprit == "stores_nothing"
    assert "what a call leaves in the buffer keys" in error.message


def test_methods_that_each_keep_a_copy_of_one_buffer(check, script):
    (error,) = check(script(METHODS, "apart"), numerics=None).errors
    assert (error.kind, error.culprit) == ("unshared-state", None)
    assert "What write stores in the buffer slots, peek never sees" in error.message
    shared = check(script(METHODS, "shared"))
    assert not shared.errors
    assert runtime_agrees(shared.trace)
    assert "to start at zero" in shared.only("runtime").message


def test_a_step_that_freezes_a_size_is_an_error(check):
    result = check(wave_of_any_batch, numerics=None, passes=mine("reads_the_batch", "Retrace"))
    assert result.blamed == {"reads_the_batch"}
    assert "freezes dimension 0 of x at 4, where it was 2..8" in result.errors[0].message


def test_one_that_narrows_it_is_a_warning(check):
    result = check(wave_of_any_batch, "portable", passes=mine("asks_if_the_batch_is_small"))
    warning = result.only("dynamic-size")
    assert (warning.severity, warning.culprit) == ("warning", "asks_if_the_batch_is_small")
    assert "from 2..8 to 2..6" in warning.message
    assert not result.errors


def test_values_that_are_right_only_at_the_examples_size(check):
    def mean_of_any_batch():
        model = Function(lambda self, x: x.cos().mean(0))
        return exported(model, 4, 3, dynamic={0: Dim("batch", min=2, max=8)})

    (error,) = check(mean_of_any_batch, passes=mine("divides_by_the_examples_batch")).errors
    assert error.culprit == "divides_by_the_examples_batch"
    assert "where x is float32[2,3]" in error.message


def test_an_overlap_is_found_from_the_plan_alone(check, script):
    (error,) = check(script(THRIFTY), numerics=None).errors
    assert (error.kind, error.culprit) == ("memory-plan", "Thrifty")
    assert "aten_cos_default (float32[8]) overwrites aten_sin_default" in error.message


def test_an_overlap_in_branches_that_the_inputs_do_not_take(check, model_file, tmp_path):
    def two_gates():
        def forward(self, x):
            a = torch.cond(x[0] > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
            return a * torch.cond(x[1] > 0, lambda x: x.exp(), lambda x: x.tanh(), (x,))

        return cases.on(torch.tensor([1.0, -2.0, 0.5]), forward)

    result = check(two_gates, "portable", None, program=tmp_path / "gates.pte")
    program = torch.export.load(model_file(two_gates))
    needs(cases.differs_from_eager(tmp_path / "gates.pte", program))
    (error,) = result.errors
    assert (error.kind, error.culprit) == ("memory-plan", "MemoryPlanningPass")
    assert "aten_exp_default (float32[3], in the true branch of cond_1)" in error.message
    assert "aten_sin_default" in error.message


def test_a_branch_that_no_input_reaches_is_named(check):
    def combination_lock():
        def forward(self, code, x):
            return torch.cond(code == 4711, lambda x: x.cos(), lambda x: x.tanh(), (x,))

        return export(healthy.model(forward), (torch.tensor(3), torch.randn(2)))

    result = check(combination_lock, passes=mine("Retrace"))
    (gap,) = unchecked(result.trace)
    assert "the true branch of cond" in gap and "was never run" in gap


def test_a_new_meta_key_excuses_nothing(check):
    planted = mine("nudges_and_keeps_notes@after:RemoveRedundantOpsTransform")
    result = check(cases.cosine, "vulkan", passes=planted)
    assert result.only("numerics").culprit == "nudges_and_keeps_notes"


DELAY_LINE = """
    import torch
    from executorch.exir import to_edge

    class Delay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.last, self.older = (torch.nn.Buffer(torch.zeros(3)) for _ in range(2))

        def forward(self, x):
            y = x + self.last * 2 + self.older
            self.older.copy_(self.last)
            self.last.copy_(x)
            return y

    to_edge(torch.export.export(Delay(), (torch.randn(3),))).to_executorch()
"""


def test_buffers_that_are_written_back_in_the_wrong_order(check, script):
    result = check(script(DELAY_LINE))
    needs(not runtime_agrees(result.trace))
    (error,) = result.errors
    assert error.culprit == "insert_write_back_for_buffers_pass"
    assert "the buffer older" in error.message


def test_a_pass_that_folds_a_shared_buffer_into_a_constant_is_named(check, script):
    folds = """
    from executorch.exir.passes.constant_prop_pass import constant_prop_pass
    constant_prop_pass(edge.exported_program("peek"))
    planner ="""
    source = METHODS.replace("self.slots[at].tanh()", "self.slots.tanh()[at]")
    (error,) = check(
        script(source.replace("\n    planner =", folds), "shared"), numerics=None
    ).errors
    assert (error.kind, error.culprit) == ("unshared-state", "constant_prop_pass")


def test_a_second_memory_bank_is_not_taken_for_shared_state(check, script):
    banks = """
    class Banks(MemoryPlanningPass):
        def run(self, module, signature=None):
            for node in module.graph.nodes:
                if hasattr(node.meta.get("spec"), "mem_id"):
                    node.meta["spec"].mem_id = 2
            return super().run(module, signature)

    planner = Banks("""
    source = METHODS.replace("return self.slots[at]", "return self.slots.add_(0)[at]")
    source = source.replace("\n    planner = MemoryPlanningPass(", banks)
    found = check(script(source, "apart"), numerics=None).only("unshared-state")
    assert "share_mutable_buffers=True" in found.message
