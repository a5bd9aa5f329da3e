"""A saved trace holds no absolute path and no argument's value, and still opens whole."""

from pathlib import Path

import pytest

from passviz.trace import Error, Recipe, load
from passviz.trace.privacy import Redactor, public_recipe
from passviz.trace.saving import save_copy

RECIPE = Recipe(
    script=(
        "/home/Ann Lee/app/export.py",
        "--token=hf_abc123XYZ789",
        "--user",
        "annl",
        "-n",
        "128",
    ),
    directory="/home/Ann Lee/app",
    seed=7,
)
KEPT = sorted(Path(__file__).parent.rglob("*.passviz"))


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("No file /home/Ann Lee/app/out/m.pte.", "No file out/m.pte."),
        ("cwd is /home/Ann Lee/app, as given", "cwd is ., as given"),
        ("open('/mnt/my data/run 2/w.pt')", "open('w.pt')"),
        ("at /opt/env/lib/site-packages/torch/fx/node.py:3", "at site-packages/torch/fx/node.py:3"),
        ("see file:///data/acme/x.html", "see x.html"),
        ("401 for Bearer hf_abc123XYZ789 (annl)", "401 for Bearer <argument> (<argument>)"),
        ("bad tensor([[1.5, 2.],\n  [3., 4.]], size=(2, 2)) in fc", "bad tensor(...) in fc"),
        ("annlee has 128 nodes", "annlee has 128 nodes"),
        ("https://example.org/home/page, a /b/c, 0/0 joint", None),
    ],
)
def test_text(text, shared):
    assert Redactor.of(RECIPE).text(text) == (shared or text)


def test_a_traceback_keeps_its_places_and_loses_the_users_source():
    traceback = (
        '  File "/home/Ann Lee/app/export.py", line 3, in main\n    login("hunter2")\n    ^^^^^\n'
        '  File "/usr/lib/site-packages/hub/api.py", line 9, in login\n    raise Denied\n'
    )
    assert Redactor.of(RECIPE).struct(Error("Denied", "annl", traceback=traceback)) == Error(
        "Denied",
        "<argument>",
        traceback='  File "export.py", line 3, in main\n'
        '  File "site-packages/hub/api.py", line 9, in login\n    raise Denied\n',
    )


def test_the_public_recipe_names_only_the_script():
    assert public_recipe(RECIPE) == Recipe(script=("export.py",))
    assert RECIPE.title == "export.py"


@pytest.mark.parametrize("kept", KEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_copy_of_an_old_trace_has_the_same_steps_and_no_folder(kept, tmp_path):
    copy = tmp_path / "copy.passviz"
    save_copy(kept, copy)
    old, new = load(kept), load(copy)
    assert [(s.key, s.status, s.users) for s in new.steps] == [
        (s.key, s.status, s.users) for s in old.steps
    ]
    assert (new.recipe, len(new.findings)) == (old.recipe, len(old.findings))
    assert b'"directory"' not in copy.read_bytes()


def test_a_copy_of_a_damaged_trace_is_damaged_in_the_same_place(tmp_path):
    whole = Path(__file__).with_name("format-2-recorded.passviz").read_bytes()
    (tmp_path / "a").write_bytes(whole[:-3000] + b"x" + whole[-2999:])
    save_copy(tmp_path / "a", tmp_path / "b")
    a, b = load(tmp_path / "a"), load(tmp_path / "b")
    assert (len(b.steps), b.outcome) == (len(a.steps), None)
    assert [each.check for each in b.coverage] == ["graphs", "recording"]
