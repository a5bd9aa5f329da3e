"""Only the few fixes that no other one beats on every count are offered."""

import random

from passviz.tools.accuracy.choice import chosen
from passviz.tools.accuracy.result import LayerAccuracy, MethodAccuracy, Price, TriedFix
from passviz.tools.accuracy.text import headline
from passviz.trace.timings import Slowdown


def fix(name, gain, size, memory=100, cpu_ops=0, time=1.0):
    slowdown = Slowdown("forward", time, time * 0.99, time * 1.01)
    price = Price(size, memory, {"aten::addmm": cpu_ops}, 1, slowdown)
    return TriedFix((name,), "", "", gain, gain, gain, 1, price=price)


def verdicts(*fixes):
    return [(each.layers[0], each.rejection) for each in chosen(fixes)]


def test_a_fix_that_costs_more_must_be_better_at_something():
    cheap, dear = fix("cheap", 10, 1000, cpu_ops=2, time=2), fix("dear", 10, 2000, 100, 2, 2)
    assert verdicts(dear, cheap) == [("cheap", None), ("dear", "beaten")]
    for better in ({"memory": 50}, {"cpu_ops": 1}, {"time": 1}, {"gain": 12}):
        dear = fix("dear", size=2000, **{"gain": 10, "cpu_ops": 2, "time": 2} | better)
        assert verdicts(dear, cheap) == [("cheap", None), ("dear", None)]


def test_no_offered_fix_is_beaten_and_the_cheapest_and_best_are_kept():
    draw = random.Random(0).randint
    for _ in range(200):
        fixes = [fix(str(n), draw(1, 9) * 3, draw(1, 9) * 1000) for n in range(draw(1, 8))]
        offered = [each for each in chosen(fixes) if each.rejection is None]
        assert 1 <= len(offered) <= 3 and len(chosen(fixes)) == len(fixes)
        assert offered[0].price.file_bytes == min(each.price.file_bytes for each in fixes)
        assert offered[-1].gain == max(each.gain for each in fixes)
        for one in offered:
            better = (each for each in fixes if each.gain > one.gain)
            assert all(each.price.file_bytes > one.price.file_bytes for each in better)


def test_the_summary_says_why_the_first_row_is_not_the_worst_layer():
    layers = [
        LayerAccuracy(None, name, "linear", 20, 20, sqnr, gain=gain)
        for name, sqnr, gain in (("down", 10, -3), ("up", 16, 1.3))
    ]
    method = MethodAccuracy(1, "measured", outputs=(11.0,), layers=tuple(layers))
    assert headline("forward", method).endswith(
        "The worst layer is up, with 20% of the noise. "
        "down has 80%, but leaving it in float gains nothing."
    )
