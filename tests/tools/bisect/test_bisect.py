import math
import sys

import pytest

from passviz import samples
from passviz.analysis.diff import diff, rewrites
from passviz.analysis.select import find_step
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.external_command import parse_test, with_path
from passviz.tools.bisect.result import Skip
from passviz.tools.bisect.search import bisect
from passviz.tools.bisect.text import bisection_document, bisection_lines
from passviz.tools.bisect.trials import CommandTrials


def shell(script):
    return ["sh", "-c", script]


NEEDS_NO_COS = shell('! grep -q aten::cos "$0"')


def made(found):
    return [node.target for node in diff(found.trace, found.step).added]


def text(found):
    return "\n".join(line.plain for line in bisection_lines(found))


def within_budget(found):
    return found.runs <= math.log2(sum(step.kind == "pass" for step in found.trace.steps)) + 3


def test_wrong_numbers_are_traced_to_one_rewrite_and_the_switch_is_tried(trial_runner):
    found = bisect(trial_runner, Request(samples.recipe("wrong-numbers")))
    assert found.step.key.endswith("FoldNegationIntoAdd#1/rewrite 2")
    assert "--switch FoldNegationIntoAdd:off was tried" in text(found)
    document = bisection_document(found)
    assert [document[key] for key in ("pass", "step", "runs")] == [found.culprit, found.step.id, 3]


def test_the_rewrite_that_check_proved_is_named_without_further_runs(trial_runner, lowering):
    found = bisect(trial_runner, lowering("RightThenWrong"))
    assert found.fault.proven and found.step.id == found.fault.step
    assert (made(found), found.rewrite_runs, found.verdict) == (["aten.cos.default"], 0, "error")


def test_a_crash_is_traced_to_the_pass_that_made_the_node_not_the_one_that_raised(trial_runner):
    found = bisect(trial_runner, Request(samples.recipe("crash")))
    assert (found.culprit, found.workaround) == ("SubtractByAdding", ("SubtractByAdding",))
    assert within_budget(found)


def test_where_there_is_no_error_a_warning_is_still_told(trial_runner, lowering):
    found = bisect(trial_runner, lowering("WidensVal", backend="portable"))
    assert (found.answer, found.culprit) == ("absent", None)
    assert "but warns: WidensVal left stale meta" in text(found)


def test_the_sound_rewrites_before_a_crash_are_not_accused(trial_runner, lowering):
    found = bisect(trial_runner, lowering("GivesUpAtSin"))
    assert found.culprit == "GivesUpAtSin"
    assert found.step.status == "failed"
    assert "aten_sin_default" in text(found)


def test_a_pass_whose_switch_crashes_a_later_one_is_still_named_and_is_required(
    trial_runner, lowering
):
    found = bisect(trial_runner, lowering("TanhIsSigmoid", "RefusesTanh"))
    assert (found.culprit, found.workaround) == ("TanhIsSigmoid", ())
    assert "TanhIsSigmoid is required" in text(found)
    assert "tanh must be gone" in text(found)


def test_a_test_finds_a_rewrite_that_no_check_objects_to(trial_runner, lowering):
    guilty = "ByIdentities"
    names = ["Harmless0", guilty, "Harmless1"]
    found = bisect(trial_runner, lowering(*names, backend="portable"), NEEDS_NO_COS)
    assert (found.culprit, found.workaround) == (guilty, (guilty,))
    assert "aten.cos.default" in made(found)
    assert within_budget(found)


def test_a_retraced_node_is_left_out_by_handing_it_to_the_base_class(trial_runner, lowering):
    request = lowering("ByIdentitiesInARetrace")
    whole = trial_runner.lower(request)
    run = find_step(whole, "ByIdentitiesInARetrace")
    skip = Skip(run.name, run.run, rewrites(whole, run)[1].tick)
    targets = [node.target for node in trial_runner.lower(request.with_task(skip)).final(run.graph)]
    assert (targets.count("aten.clamp.default"), targets.count("aten.relu.default")) == (1, 2)
    assert "aten.cos.default" not in targets


def test_a_healthy_lowering_has_no_fault(trial_runner, lowering):
    found = bisect(trial_runner, lowering("Harmless"))
    assert (found.answer, found.culprit) == ("absent", None)
    assert "No fault was found." in text(found)
    assert found.verdict == "clean"


def test_a_test_that_always_fails_accuses_no_pass_and_shows_what_it_said(trial_runner, lowering):
    found = bisect(
        trial_runner, lowering("Harmless", backend="portable"), shell("echo no device; exit 3")
    )
    assert (found.answer, found.culprit) == ("no-pass", None)
    assert "no device" in text(found)


def test_a_test_that_fails_in_another_way_tells_nothing(trial_runner, lowering):
    test = shell('grep -q aten::cos "$0" && exit 1; exit 2')
    trials = CommandTrials(trial_runner, lowering("ByIdentities", backend="portable"), test)
    trials.test_baseline()
    assert trials.without(["ByIdentities"])[::2] == ("other", "The test exits with 2.")


def test_a_test_that_changes_its_mind_is_not_bisected(trial_runner, lowering):
    every_other_time = shell('rm "$0.seen" 2>&- || { touch "$0.seen"; exit 1; }')
    found = bisect(trial_runner, lowering(backend="portable"), every_other_time)
    assert (found.answer, found.culprit, found.runs) == ("comes-and-goes", None, 1)


def test_a_crash_that_does_not_come_again_accuses_no_pass(
    trial_runner, lowering, tmp_path, shared_folder
):
    log = repr(str(shared_folder / "runs"))
    (tmp_path / "moody.py").write_text(
        f"def moody(graph_module):\n    open({log}, 'a').write('x')\n"
        f"    assert open({log}).read() != 'x'\n"
    )
    found = bisect(trial_runner, lowering(f"{tmp_path}/moody.py:moody"))
    assert (found.answer, found.culprit) == ("comes-and-goes", None)


def test_ctrl_c_keeps_the_pass_that_was_found(trial_runner, lowering, ctrl_c_after):
    ctrl_c_after("run 1")
    found = bisect(trial_runner, lowering("TanhIsSigmoid"))
    assert (found.stopped, found.culprit, found.workaround) == (True, "TanhIsSigmoid", ())


def test_a_tests_words_and_the_path_stay_text(tmp_path):
    script = tmp_path / "my test $(true).sh"
    script.touch(mode=0o755)
    pte = tmp_path / "a b; {}.pte"
    assert with_path(parse_test(str(script)), pte) == [str(script), str(pte)]
    words = parse_test(f"{sys.executable} -c 'print({{}})' --model={{}} -q")
    assert with_path(words, pte)[1:] == ["-c", "print({})", f"--model={pte}", "-q"]


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("", "empty"),
        ("a 'b", "quotes"),
        ("true && true", "not use a shell"),
        ("no-such", "no program"),
    ],
)
def test_a_test_that_cannot_run_is_refused_before_any_lowering(command, says):
    with pytest.raises(InputError, match=says):
        parse_test(command)
