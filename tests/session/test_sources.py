import hashlib
import io
import zipfile

import pytest
from msgspec.structs import replace

from passviz import samples
from passviz.cli.recording_options import RecordingOptions
from passviz.errors import InputError
from passviz.render.text.consent import consent_text
from passviz.session.recipes import absolute_pass, arguments, why_not_rerunnable
from passviz.session.sources import fingerprinted, source_kind
from passviz.trace import Recipe
from passviz.trace.writer import header_line


def archive(*members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for member in members:
            file.writestr(member, "x")
    return data.getvalue()


MODEL = archive("m/archive_format", "m/models/model.json")


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (MODEL, "model"),
        (archive("m/models/model.json", "m/data/aotinductor/model/model.so"), "model"),
        (header_line(Recipe()), "trace"),
    ],
    ids=["model", "model-beside-compiled-code", "trace"],
)
def test_content_decides_and_not_the_name(tmp_path, content, kind):
    (tmp_path / "download (1).BIN").write_bytes(content)
    assert source_kind(tmp_path / "download (1).BIN") == kind


WRONG_FILES = {
    "empty": b"",
    "cut short": MODEL[:-30],
    "AOTInductor package": archive("m/archive_format", "m/data/aotinductor/model/model.so"),
    "TorchScript": archive("m/data.pkl", "m/code/__torch__.py", "m/constants.pkl"),
    "torch.save checkpoint": archive("m/data.pkl", "m/data/0"),
    "Unpack it": archive("model.pt2"),
    "no exported program": archive("notes.txt"),
    "already lowered": b"\x1c\0\0\0ET12\0\0",
    "ONNX": b"\x08\x0a\x12\x07pytorch",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "neither a .pt2 model nor": b"hello",
}


@pytest.mark.parametrize("message", WRONG_FILES)
def test_another_kind_of_file_is_named_in_one_line(tmp_path, message):
    (tmp_path / "m.pt2").write_bytes(WRONG_FILES[message])
    with pytest.raises(InputError, match=message) as refusal:
        source_kind(tmp_path / "m.pt2")
    assert "\n" not in str(refusal.value)


def test_a_mistyped_path_or_a_folder_points_to_the_model_there(tmp_path):
    (tmp_path / "resnet18.pt2").write_bytes(MODEL)
    with pytest.raises(InputError, match=r"Did you mean resnet18\.pt2"):
        source_kind(tmp_path / "resnet.pt2")
    with pytest.raises(InputError, match=r"is a folder.*resnet18\.pt2"):
        source_kind(tmp_path)


def test_a_recipe_runs_again_only_while_its_files_are_there_and_the_model_is_the_same(tmp_path):
    model = tmp_path / "m.pt2"
    model.write_bytes(MODEL)
    recipe = fingerprinted(Recipe(model=str(model)))
    assert recipe.model_sha256 == hashlib.sha256(MODEL).hexdigest()
    assert why_not_rerunnable(recipe) is None
    assert "is gone" in why_not_rerunnable(replace(recipe, passes=(f"{tmp_path}/p.py:P",)))
    model.write_bytes(MODEL + b" ")
    assert "not the model that was recorded" in why_not_rerunnable(recipe)
    model.unlink()
    assert "no longer at" in why_not_rerunnable(recipe)
    assert "no longer at export.py" in why_not_rerunnable(Recipe(script=("export.py",)))
    assert why_not_rerunnable(Recipe(sample="tour")) is None


def test_the_samples_are_part_of_a_recipe(tmp_path):
    samples = tmp_path / "samples.pt"
    samples.write_bytes(b"one")
    recipe = RecordingOptions(calibration=samples).request(Recipe(sample="convnet")).recipe
    assert arguments(recipe) == ["demo", "convnet", "--quantize", "--calibration", str(samples)]
    assert str(samples) in consent_text(recipe)
    assert why_not_rerunnable(recipe) is None
    samples.write_bytes(b"two")
    assert "not the file that the model was calibrated on" in why_not_rerunnable(recipe)
    samples.unlink()
    assert "no longer at" in why_not_rerunnable(recipe)
    with pytest.raises(InputError, match="There is no file"):
        RecordingOptions(calibration=samples).request(Recipe(sample="convnet"))


def test_a_recipe_as_a_user_would_type_it():
    recipe = Recipe("/m.pt2", backend="portable", passes=("a:B",), option_switches={"C": False})
    assert " ".join(arguments(recipe)) == "/m.pt2 --backend portable --pass a:B --switch C:off"
    tour = samples.recipe("tour")
    assert arguments(tour) == ["demo", "tour"]
    with_a_pass = replace(tour, passes=(*tour.passes, "a:B"))
    assert arguments(with_a_pass) == ["demo", "tour", "--pass", "a:B"]


def test_a_pass_file_is_made_absolute_and_a_module_is_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my @ passes.py").touch()
    spec = "my @ passes.py:Mine@after:Fuse#2"
    assert absolute_pass(spec) == f"{tmp_path}/{spec}"
    assert absolute_pass("pkg.module:Mine") == "pkg.module:Mine"
    for bad in ("my @ passes.py", "Mine", "m:P@beside:Q"):
        with pytest.raises(InputError, match="names no pass"):
            absolute_pass(bad)
    with pytest.raises(InputError, match="there is no file"):
        absolute_pass("gone.py:Mine")
