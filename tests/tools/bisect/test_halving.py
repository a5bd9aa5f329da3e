import math
import random

from passviz.tools.bisect.halving import first_faulty_index, first_faulty_pass


class Pipeline:
    def __init__(self, guilty, needed=()):
        self.guilty, self.needed, self.tried = set(guilty), set(needed), set()

    def without(self, off):
        self.tried.add(frozenset(off))
        if self.needed & set(off):
            return "other"
        return "gone" if self.guilty <= set(off) else "kept"


def names(count):
    return tuple(f"P{number}" for number in range(count))


def test_any_pass_is_found_in_a_logarithm_of_trials():
    for count in range(1, 70):
        for guilty in names(count):
            pipeline = Pipeline([guilty])
            assert first_faulty_pass(names(count), pipeline.without)[0] == guilty
            assert len(pipeline.tried) <= math.floor(math.log2(count)) + 1


def test_of_two_passes_that_each_bring_the_fault_the_first_is_named():
    name, off = first_faulty_pass(names(9), Pipeline(["P2", "P6"]).without)
    assert name == "P2"
    assert {"P2", "P6"} <= set(off)


def test_passes_that_the_lowering_needs_never_lead_to_a_wrong_name():
    draw = random.Random(0)
    for _ in range(500):
        passes = names(draw.randint(4, 30))
        guilty, needed = draw.choice(passes), draw.sample(passes, 3)
        found = first_faulty_pass(passes, Pipeline([guilty], needed).without)
        assert (found and found[0]) == (None if guilty in needed else guilty)


def test_a_rewrite_is_named_only_between_a_sound_trial_and_a_faulty_one():
    for guilty in range(7):
        assert first_faulty_index(7, lambda n, g=guilty: "kept" if n > g else "gone") == guilty
    assert first_faulty_index(7, lambda count: "kept") is None
    assert first_faulty_index(7, lambda count: "other" if count < 3 else "kept") is None
