"""--pass takes a user's passes in every form that they write them."""

import os
import py_compile
import sys
from textwrap import dedent

import pytest
from executorch.exir import to_edge
from torch import nn

from passviz.capture.patches import Patches
from passviz.errors import InputError
from passviz.trace import Recipe
from passviz.worker.user_code import import_user_code
from passviz.worker.user_passes import load_pass, transform_passes
from tests.models import exported, saved

PASSES = """
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from executorch.exir.pass_manager import ExportedProgramPassManager, PassManager
from executorch.backends.xnnpack._passes.xnnpack_pass import XNNPACKPass
from torch.fx.passes.infra.pass_base import PassResult

aten = ops.edge.aten

class Swap(ExportPass):
    def __init__(self, to=aten.tanh.default):
        super().__init__()
        self.to = to

    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(self.to, args, kwargs, meta)

def in_place(module):
    for node in module.graph.nodes:
        if node.op == "call_function":
            node.target = aten.tanh.default

def gives_module(module):
    return Swap()(module).graph_module

def gives_result(module):
    return Swap()(module)

class WithProgram(XNNPACKPass):
    def call(self, module):
        assert self.exported_program.graph_module is module
        return Swap()(module)

class NeedsMore(ExportPass):
    def __init__(self, exported_program, threshold):
        pass

class Raises(ExportPass):
    def __init__(self):
        raise ValueError("no licence")

class Plain:
    pass

def of_program(exported_program):
    in_place(exported_program.graph_module)
    return exported_program

def lose_meta(module):
    list(module.graph.nodes)[1].meta.pop("val")

instance = Swap()
several = [Swap(aten.sin.default), [WithProgram]]
manager = PassManager([Swap()])
program_manager = ExportedProgramPassManager([Swap()])
repaired = [lose_meta, Swap]
number = 3
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my_passes.py").write_text(PASSES)
    return tmp_path


@pytest.fixture(scope="module")
def relu():
    return exported(nn.ReLU(), 2)


def targets_after(program, *passes):
    graph = to_edge(program).transform(transform_passes(passes)).exported_program().graph
    return [node.target.__name__ for node in graph.nodes if node.op == "call_function"]


@pytest.mark.parametrize(
    "name",
    [
        *("Swap", "instance", "in_place", "gives_module", "gives_result", "of_program"),
        *("WithProgram", "several", "manager", "program_manager", "repaired"),
    ],
)
def test_each_form_of_pass_runs(folder, relu, name):
    found = load_pass(f"{folder}/my_passes.py:{name}", None)
    assert targets_after(relu, found) == ["aten.tanh.default"]


def test_a_pass_may_be_placed_beside_another(folder):
    found = load_pass(f"{folder}/my_passes.py:Swap@before:FuseActivationPass#2", None)
    assert (found.where, found.anchor) == ("before", "FuseActivationPass#2")


def test_a_path_may_hold_spaces_colons_and_at_signs(tmp_path):
    path = tmp_path / "me@work: new" / "my-passes v2.py"
    path.parent.mkdir()
    path.write_bytes(b"\xef\xbb\xbfdef tidy(module):\r\n    pass\r\n")
    assert load_pass(f"{path}:tidy", None).members[0].__name__ == "tidy"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("my_passes.py", "Write FILE.py:Name or module:Name"),
        ("my_passes.py:Swap@near:Other", "@before:PASS or @after:PASS"),
        ("absent.py:Swap", "There is no file .*absent.py"),
        ("absent.module:Swap", "There is no module absent.module"),
        ("my_passes.py:Swop", "has no Swop. Did you mean Swap"),
        ("my_passes.py:number", "number is of type int, not a pass"),
        ("my_passes.py:Plain", "Plain is not a pass"),
        ("my_passes.py:NeedsMore", "NeedsMore needs threshold to be built"),
    ],
)
def test_what_is_no_pass_is_refused_with_its_cause(folder, value, message):
    with pytest.raises(InputError, match=message):
        load_pass(value, str(folder))


def test_a_constructor_that_raises_is_shown_with_its_line(folder):
    line = PASSES.splitlines().index('        raise ValueError("no licence")') + 1
    with pytest.raises(InputError, match=f"line {line}: ValueError: no licence"):
        load_pass("my_passes.py:Raises", str(folder)).build(None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef broken(:\n", r"broken.py, line 2: "),
        ("\n\nimport not_installed\n", r"line 3: ModuleNotFoundError.*not_installed"),
        ("raise SystemExit(3)\n", r"line 1: SystemExit: 3"),
    ],
)
def test_a_file_that_cannot_be_imported_is_shown_with_its_line(tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_pass("broken.py:Any", str(tmp_path))


def test_a_quick_edit_is_not_hidden_by_cached_bytecode(tmp_path):
    helper = tmp_path / "quick_helper.py"
    helper.write_text("LIMIT = 1\n")
    (tmp_path / "quick.py").write_text("from quick_helper import LIMIT\n")
    py_compile.compile(helper)
    assert import_user_code("quick", str(tmp_path)).LIMIT == 1

    before = helper.stat()
    helper.write_text("LIMIT = 2\n")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert import_user_code("quick", str(tmp_path)).LIMIT == 2


def test_a_file_in_a_package_can_import_its_neighbours(tmp_path):
    package = tmp_path / "their_package"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "limits.py").write_text("LIMIT = 4\n")
    (package / "fuse.py").write_text("from .limits import LIMIT\n")
    assert import_user_code(str(package / "fuse.py"), None).LIMIT == 4


def test_a_file_named_like_a_library_replaces_nothing(tmp_path):
    (tmp_path / "random.py").write_text(
        dedent("""
        from dataclasses import dataclass
        from random import Random

        @dataclass
        class Shuffle:
            seed: "int" = 0
        """)
    )
    assert import_user_code("random.py", str(tmp_path)).Shuffle().seed == 0
    assert not hasattr(sys.modules["random"], "Shuffle")


def test_a_file_of_executorchs_own_is_the_module_that_it_imports():
    from executorch.backends.xnnpack._passes import fuse_activation_pass

    assert import_user_code(fuse_activation_pass.__file__, None) is fuse_activation_pass


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred since 3.14")
def test_annotations_may_name_what_only_a_type_checker_imports(record, relu, tmp_path):
    (tmp_path / "typed.py").write_text(
        "def tidy(module: GraphModule) -> None: pass\n"
        "def sweep(it: ExportedProgram) -> None: it.graph_signature\n"
        "BOTH = [tidy, sweep]\n"
    )
    model, passes = saved(relu, tmp_path / "m.pt2"), (f"{tmp_path}/typed.py:BOTH",)
    trace = record(Recipe(model=model, backend="none", passes=passes))
    assert trace.outcome.status == "done", trace.outcome.message
    assert [step.name for step in trace.steps][-2:] == ["tidy", "sweep"]

    tidy, patches = import_user_code(f"{tmp_path}/typed.py", None).tidy, Patches()
    patches.intercept(tidy, lambda original, module: "hooked")
    assert tidy(None) == "hooked"
