"""The parts of the search that need no worker: mutations, forks and grouping."""

import operator
import os
import pickle
import time
from contextlib import suppress

import pytest
import torch

from passviz.tools.fuzz.jobs import Cause, Confirmed, Symptom, distinct
from passviz.tools.fuzz.live.branches import BranchProbe
from passviz.tools.fuzz.live.edits import mutated
from passviz.tools.fuzz.live.forks import Died, Overdue, forked, time_limit
from passviz.tools.fuzz.live.mutations import FAMILIES, Mutator
from passviz.tools.fuzz.live.real_flow import is_well_defined
from passviz.tools.fuzz.live.schemas import Vocabulary
from passviz.tools.fuzz.live.sketch import (
    Call,
    Invalid,
    Layer,
    Leaf,
    Ref,
    Sketch,
    dumps,
    unchecked_operands,
)

aten = torch.ops.aten

CONV_ARGUMENTS = None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1
ATEN = Sketch(
    {
        "x": Leaf((2, 4, 6, 6)),
        "w": Leaf((8, 4, 3, 3), role="parameter"),
        "conv": Call(aten.convolution.default, (Ref("x"), Ref("w"), *CONV_ARGUMENTS)),
        "y": Leaf((2, 8, 4, 4)),
        "add": Call(aten.add.Tensor, (Ref("conv"), Ref("y"))),
    },
    ("add",),
)
PLAIN = Sketch(
    {
        "x": Leaf((2, 4)),
        "layer": Layer(torch.nn.Linear, {"in_features": 4, "out_features": 4}),
        "linear": Call(Ref("layer"), (Ref("x"),)),
        "softmax": Call("softmax", (Ref("linear"), 1)),
        "mul": Call(operator.mul, (Ref("softmax"), 2)),
    },
    ("mul",),
)


def valid_variants(seed):
    """Return each variant that eager mode runs, by its description. Each goes through a pipe."""
    vocabulary = Vocabulary.of("if node.target in (aten.relu.default, nn.ReLU) and n == 7:")
    mutator = Mutator(seed, seed.run(), vocabulary, is_functional=False, takes_scalars=True)
    found = {}
    for mutation in (each for family in FAMILIES for each in family(mutator)):
        with suppress(Invalid):
            variant = mutated(seed, [pickle.loads(dumps(mutation))])
            variant.run()
            found[mutation.text] = variant
    return found


def test_the_variants_of_aten_ops_follow_their_schemas():
    variants = valid_variants(ATEN)
    assert variants["the add has alpha=7 instead of 1"].items["add"].kwargs == {"alpha": 7}
    grouped = variants["the convolution has groups=2 instead of 1"]
    assert grouped.items["w"].shape == (8, 2, 3, 3)
    assert len(variants["the convolution has a second reader"].readers("conv")) == 2
    assert len(variants["the ops occur twice, with the same weights"].readers("w")) == 2
    assert variants.keys() >= {
        "the convolution has a parameter of shape [8] as `bias`",
        "the convolution goes through a relu first",
        "the add's `other` has the shape [8, 1, 1], not [2, 8, 4, 4]",
        "the add has the convolution as `other`",
        "the add is aten.add_.Tensor, not aten.add.Tensor",
        "the model is in float64",
    }


def test_the_variants_of_a_traced_module_use_its_own_spellings():
    variants = valid_variants(PLAIN)
    assert variants["the Linear has bias=False instead of True"].held()["layer"].bias is None
    assert variants["the softmax gets `dim` by keyword"].items["softmax"].kwargs == {"dim": 1}
    assert variants.keys() >= {
        "the softmax has dim=-2 instead of 1",
        "the mul is torch.mul, not operator.mul",
        "operands 1 and 2 of the mul are swapped",
        "the Linear goes through a ReLU first",
    }


def test_a_kernel_that_does_not_check_its_operands_does_not_make_a_model_valid():
    def batch_norm(bias):
        items = {name: Leaf((4,), bounds=(0.5, 2)) for name in ("w", "mean", "var")}
        operands = map(Ref, ("x", "w", "b", "mean", "var"))
        call = Call(aten._native_batch_norm_legit_no_training.default, (*operands, 0.1, 1e-5))
        items |= {"x": Leaf((2, 4, 3)), "b": Leaf(bias), "norm": call}
        return Sketch(items | {"y": Call(operator.getitem, (Ref("norm"), 0))}, ("y",))

    healthy, too_long, reshaped = map(batch_norm, [(4,), (6,), (1, 4)])
    assert is_well_defined(healthy) and not is_well_defined(too_long)
    allowed = unchecked_operands(healthy, healthy.run())
    assert not unchecked_operands(reshaped, reshaped.run()) <= allowed


def halved(value):
    try:
        if value == "`":
            return 0
        return value / 2
    except TypeError:
        return None


def test_an_except_has_one_outcome_and_an_if_has_two():
    probe = BranchProbe([halved])
    with probe.watching():
        halved(4)
        untaken = probe.branches() - probe.take()
    assert {(each.condition, each.outcome) for each in untaken} == {
        ("value == '`'", True),
        ("TypeError was caught", True),
    }


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("end", "said"),
    [(spin, "hang"), (lambda: time.sleep(60), "hang"), (lambda: os._exit(7), "exit code 7")],
)
def test_a_fork_that_ends_badly_keeps_what_it_had_yielded(end, said):
    def work():
        yield 1
        end()

    items = []
    with pytest.raises(Died, match=said):
        items.extend(forked(work, 0.5))
    assert items == [1]


def test_a_time_limit_interrupts_a_loop():
    with pytest.raises(Overdue), time_limit(0.05):
        spin()


def test_each_cause_is_reported_by_its_simplest_variant():
    def found(symptom, topics, ops=("add(2, [])",)):
        cause = Cause("MyPass", symptom, frozenset(topics))
        return Confirmed(cause, tuple(topics), "", "", 0, ops, 0.0)

    wrong, raised = Symptom("wrong"), Symptom("crash", "IndexError", "my.py:9")
    alpha, shared, crash = (
        found(wrong, ["alpha"]),
        found(wrong, ["sharing"]),
        found(raised, ["min"]),
    )
    repeats = [found(wrong, ["dtype", "alpha"]), found(raised, ["max"])]
    assert distinct([repeats[0], alpha, shared, crash, repeats[1]]) == [alpha, shared, crash]
    inserted, stacked = found(wrong, ["structure"]), found(wrong, ["structure"], ("add", "add"))
    assert distinct([inserted, stacked, alpha]) == [alpha, stacked]
