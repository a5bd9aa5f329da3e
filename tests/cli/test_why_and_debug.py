from contextlib import nullcontext

import pytest
from msgspec.structs import replace

import passviz.samples
from passviz.cli.consent import agreed_recipe
from passviz.errors import InputError
from passviz.session.sources import fingerprinted
from passviz.session.terminal import Terminal
from passviz.trace import Recipe


@pytest.fixture
def warm(runner, monkeypatch):
    """The commands fork from the tests' warm worker."""
    for command in ("why", "debug"):
        monkeypatch.setattr(f"passviz.tools.{command}.command.Runner", lambda: nullcontext(runner))


@pytest.fixture
def missed(sample_path, warm):
    return sample_path("missed-fusion")


def test_the_missed_fusion_is_explained(cli, missed):
    found = cli.json("why", missed, "aten_relu_default_1", "--by", "FuseActivationPass")
    assert list(found)[:4] == ["pass", "node", "reason", "at"]
    assert found["pass"] == "FuseActivationPass" and isinstance(found["node"], int)
    assert found["at"].startswith("fuse_activation_pass.py:")
    assert "`len(preceding_op.users) > 1` is true" in found["reason"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["aten_relu_default", "--by", "FuseActivationPass"], "it removed the node"),
        (["aten_relu_default_1", "--by", "SpecPropPass"], "never saw it"),
        (["aten_relu_default_1"], "It was delegated to forward/partition 0"),
        (["p_first_weight"], "This weight was moved into"),
        (["image"], "Only operators are delegated"),
    ],
)
def test_what_the_trace_knows_needs_no_run(cli, missed, words, expected):
    assert expected in cli("why", missed, *words).stdout


def test_by_must_name_a_pass(cli, missed):
    assert "is not a pass" in cli("why", missed, "image", "--by", "to_edge", code=2).stderr


def test_debug_needs_a_step_that_runs_a_pass(cli, missed):
    assert "The next pass is" in cli("debug", missed, "--step", "decompose", code=2).stderr


def test_debug_without_a_step_gives_a_post_mortem(cli, warm, sample_path, tmp_path, monkeypatch):
    (tmp_path / "typed").write_text("p 6 * 7\nq\n")
    with open("typed") as keys, open("screen", "w") as out:
        streams = keys.fileno(), out.fileno(), out.fileno()
        monkeypatch.setattr("passviz.tools.debug.command.Terminal", lambda: Terminal(streams))
        result = cli("debug", sample_path("crash"), code=1)
    shown = (tmp_path / "screen").read_text()
    assert "Post-mortem of" in shown and "crash.py" in shown and "(Pdb) 42" in shown
    assert "The lowering failed in" in result.stderr


def test_a_traces_recipe_runs_only_with_consent(tmp_path):
    model = tmp_path / "model.pt2"
    model.write_bytes(b"weights")
    recipe = fingerprinted(Recipe(str(model), imports=("mine",)))
    with pytest.raises(InputError, match=r"import +mine[\s\S]*add --yes"):
        agreed_recipe(recipe, yes=False)
    assert agreed_recipe(recipe, yes=True) == recipe
    model.write_bytes(b"other weights")
    with pytest.raises(InputError, match="not the model that was recorded"):
        agreed_recipe(recipe, yes=True)


def test_a_sample_needs_no_consent_unless_code_was_added_to_it():
    sample = passviz.samples.recipe("crash")
    assert agreed_recipe(replace(sample, directory="/elsewhere"), yes=False) == sample
    with pytest.raises(InputError, match=r"pass +mine:Pass"):
        agreed_recipe(replace(sample, passes=("mine:Pass",)), yes=False)
