import runpy
import sys
import traceback
from importlib import import_module

import pytest

from passviz.interpret.isolation import isolated
from passviz.protocol.request import Request
from passviz.tools.reduce.search import reduce
from passviz.trace import Recipe


@pytest.fixture
def shrink_script(trial_runner, tmp_path):
    def shrink_script(source, *arguments, model=True, **options):
        (tmp_path / "export.py").write_text(source)
        (tmp_path / "tests").mkdir(exist_ok=True)
        recipe = Recipe(script=("export.py", *arguments), backend="", directory=str(tmp_path))
        output, test = tmp_path / "small.pt2", tmp_path / "tests" / "test_it.py"
        request = Request(recipe)
        reduced = reduce(trial_runner, request, model and output, test, verify=False, **options)
        text = test.read_text()
        assert str(tmp_path) not in text and ".pt2" not in text
        return reduced

    return shrink_script


@pytest.fixture(scope="session")
def outcome_of():
    """`outcome_of(repro)` runs a script or a test, and returns `fault`, `assertion`, `passes`, or
    else the traceback. It runs in a fork to save the imports, and without passviz by default."""
    import_module("executorch.exir")

    def outcome_of(repro, with_passviz=False):
        def run():
            if not with_passviz:
                sys.modules.update({name: None for name in sys.modules if "passviz" in name})
            sys.path += [str(repro.path.parent), *repro.draft.folders]
            try:
                is_test = repro.path.name.startswith("test_")
                names = runpy.run_path(str(repro.path), run_name="test" if is_test else "__main__")
                for name in [name for name in names if name.startswith("test_")]:
                    names[name]()
            except Exception as error:
                said = traceback.format_exc()
                if not all(sign in said for sign in repro.draft.signs):
                    return said
                return "assertion" if is_test and isinstance(error, AssertionError) else "fault"
            return "passes"

        return isolated(run, 300)

    return outcome_of
