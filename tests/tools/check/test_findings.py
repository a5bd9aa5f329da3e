from passviz.analysis.timing import timing
from passviz.tools.check import open_gaps
from passviz.tools.check.result import findings
from passviz.trace import Error, Finding
from passviz.trace.coverage import Coverage
from tests.builder import TraceBuilder, call, output, placeholder

X = placeholder(1, "x")
RELU = [X, call(2, "relu", 1), output(3, 2)]
RELU_THEN_NEG = [X, call(2, "relu", 1), call(4, "neg", 2), output(3, 4)]


def crash_of(builder):
    return next(f for f in findings(builder.finish("failed")) if f.kind == "crash")


def test_a_verifiers_refusal_is_laid_to_the_maker_of_the_node():
    builder = TraceBuilder(RELU)
    builder.step("pass", "AddsNeg", RELU_THEN_NEG)
    builder.step("pass", "Innocent", [X, call(2, "tanh", 1), *RELU_THEN_NEG[2:]])
    builder.step("between", "verifier", error=Error("InternalError", "", node=4))
    crash = crash_of(builder)
    assert (crash.culprit, crash.step, crash.node) == ("AddsNeg", 1, 4)
    assert "Its input: tanh_2, last changed by Innocent" in crash.message


def test_a_refusal_of_the_models_own_node_is_laid_to_no_pass():
    builder = TraceBuilder(RELU)
    builder.step("pass", "AddsNeg", RELU_THEN_NEG)
    builder.step("between", "verifier", error=Error("SpecViolationError", "no relu", node=2))
    assert crash_of(builder).culprit is None


def test_a_fault_elsewhere_in_the_graph_does_not_explain_a_crash():
    builder = TraceBuilder(RELU)
    builder.writer.coverage(Coverage("graphs"))
    builder.step("pass", "AddsNeg", RELU_THEN_NEG)
    stale = Finding("stale-meta", "warning", "neg is stale.", 1, "AddsNeg", 4, unrepaired=True)
    builder.writer.finding(stale)
    builder.step("pass", "Trips", error=Error("IndexError", "", node=2))
    assert crash_of(builder).culprit == "Trips"


def test_rounds_in_which_two_passes_undo_each_other_blame_neither_alone():
    builder = TraceBuilder(RELU)
    tanh = [X, call(2, "tanh", 1), RELU[2]]
    for number, (name, nodes) in enumerate([("There", tanh), ("Back", RELU)] * 2):
        with builder.inside("round", "round", loop_end="limit" if number == 3 else None):
            builder.step("pass", name, nodes, claimed_modified=True)
    found = {finding.kind: finding for finding in findings(builder.finish())}
    assert found["oscillation"].culprit is None
    assert found["oscillation"].message.startswith("There and Back do not converge")
    assert found["iteration-limit"].severity == "warning"


def test_rounds_kept_going_by_a_false_claim_are_no_limit():
    builder = TraceBuilder(RELU)
    for end in (None, "limit"):
        with builder.inside("round", "round", loop_end=end):
            builder.step("pass", "Boasts", claimed_modified=True)
    (finding,) = findings(builder.finish())
    assert finding.message == "Boasts reported a change and made none, in 2 runs."


def test_a_stopped_trace_says_that_the_rest_is_unchecked():
    builder = TraceBuilder(RELU)
    builder.step("pass", "AddsNeg", RELU_THEN_NEG)
    assert open_gaps(builder.finish("stopped"))[-1].endswith("trace ends after AddsNeg#1")


def test_time_in_a_nested_pass_counts_once_and_idle_time_is_kept_apart():
    builder = TraceBuilder(RELU)
    with builder.inside("pass", "Outer", seconds=3.0):
        builder.step("pass", "Inner", RELU_THEN_NEG, seconds=2.0)
    builder.step("pass", "Outer", seconds=0.5)
    spent = timing(builder.finish())
    assert [(row.name, row.runs, row.idle_runs) for row in spent.passes] == [("Outer", 2, 1)]
    assert (spent.seconds, spent.idle_seconds) == (3.5, 0.5)
