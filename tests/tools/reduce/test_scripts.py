import sys

import pytest
import torch

from passviz.errors import InputError
from passviz.tools.reduce.result import node_count
from tests.tools.reduce import scripts
from tests.tools.reduce.scripts import fix, published


def test_a_scripts_faulty_method_is_reduced_under_its_own_pass(shrink_script, tmp_path, outcome_of):
    (tmp_path / "out.pte").write_text("the user's own")
    reduced = shrink_script(scripts.EXPORT)
    assert (reduced.culprit, reduced.method, node_count(reduced.trace)) == ("Swap", "head", 3)
    small = torch.export.load(reduced.model)
    assert "cos" in str(small.graph) and small.range_constraints
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")
    assert "Swap(active=True)" in reduced.script.path.read_text()
    assert "Retrace" not in reduced.script.path.read_text()
    fix(tmp_path / "export.py")
    assert outcome_of(reduced.test) == "passes"
    assert (tmp_path / "out.pte").read_text() == "the user's own"


def test_an_imported_pass_is_set_up_as_the_script_did_it(shrink_script, tmp_path, outcome_of):
    (tmp_path / "rules.py").write_text(scripts.RULES)
    reduced = shrink_script(scripts.WITH_A_MAIN, "sigmoid", model=None)
    assert (reduced.culprit, reduced.fault.kind, node_count(reduced.trace)) == (
        "Refuse",
        "crash",
        3,
    )
    assert (reduced.model, reduced.script) == (None, None)
    assert 'refuse.add("sigmoid")' in reduced.test.path.read_text()
    assert outcome_of(reduced.test) == "assertion"
    fix(tmp_path / "rules.py")
    assert outcome_of(reduced.test) == "passes"


@pytest.mark.parametrize(
    ("source", "culprit", "nodes", "kept"),
    [
        (scripts.PLAIN_FX, "prune", 4, ".clamp_(max=0.5)"),
        (scripts.FX_MANAGER, "drop", 3, "torch.nn.BatchNorm1d(num_features=2, eps=0.5).eval()"),
        (scripts.CUSTOM_OP, "drop_twice", 3, "torch.ops.reduced.twice.default("),
        (scripts.CAUGHT, "strict", 3, "except Exception"),
        (scripts.DROPS_CLONE, "drop_clones", 3, "assert aliases"),
        (scripts.METHODS, "Optimizer.replace", 3, 'Optimizer(module).replace("sin", "cos")'),
        (scripts.TRACES_ITSELF, "optimize", 3, "module = optimize(module)"),
    ],
    ids=["in-place", "manager", "custom-op", "caught", "aliasing", "method", "traces"],
)
def test_a_script_that_needs_only_torch(
    shrink_script, tmp_path, outcome_of, source, culprit, nodes, kept
):
    reduced = shrink_script(source)
    assert (reduced.culprit, node_count(reduced.trace)) == (culprit, nodes)
    text = reduced.test.path.read_text()
    assert kept in text and "import executorch" not in text and "from executorch" not in text
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")
    fix(tmp_path / "export.py")
    assert outcome_of(reduced.test) == "passes"


def test_a_script_with_a_main_guard_is_simply_imported(shrink_script, tmp_path, outcome_of):
    guarded = scripts.WITH_A_MAIN.replace("import rules", scripts.RULES).replace("rules.", "")
    reduced = shrink_script(guarded, "sigmoid", model=None)
    assert "from export import Refuse" in reduced.test.path.read_text()
    assert outcome_of(reduced.test) == "assertion"
    fix(tmp_path / "export.py")
    assert outcome_of(reduced.test) == "passes"


def test_nothing_private_is_published(shrink_script, tmp_path, outcome_of, monkeypatch):
    arguments = ("--token", "SECRET-argument", "--mode=SECRET-mode", "--pin", "975318")
    reduced = shrink_script(scripts.PRIVATE, *arguments)
    files = published(reduced)
    for private in ("SECRET", "975318", "1234.5", "1.2345", str(tmp_path), sys.prefix):
        assert private.encode() not in files
    assert torch.tensor(1.2345).exp().numpy().tobytes() not in files
    assert b'os.environ["OMP_NUM_THREADS"] = "1"' in files
    # The fault needs --mode, so the files read it from the environment.
    assert any("SCRIPT_ARGUMENT_3" in note for note in reduced.notes)
    monkeypatch.setenv("SCRIPT_ARGUMENT_3", "SECRET-mode")
    assert (outcome_of(reduced.script), outcome_of(reduced.test)) == ("fault", "assertion")


def test_a_fault_that_needs_the_rest_of_the_script_is_refused_with_the_reason(
    shrink_script, tmp_path
):
    with pytest.raises(InputError, match=r"lowered by itself.* has no fault"):
        shrink_script(scripts.PATCHED)
    assert not (tmp_path / "small.pt2").exists()


def test_a_pass_that_takes_no_graph_is_refused_with_advice(shrink_script):
    with pytest.raises(InputError, match=r"the graph as an argument|takes the graph module"):
        shrink_script(scripts.CLOSURE)
