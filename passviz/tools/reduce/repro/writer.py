"""Puts together the source of a script or a test: its header, imports, definitions and body."""

from __future__ import annotations

import platform
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from passviz.protocol.pass_option import is_file, parse_pass
from passviz.switches import option_text
from passviz.tools.reduce.cases import Case
from passviz.tools.reduce.flow import Definition, Flow, PrivateValue
from passviz.tools.reduce.flow_source import (
    INDENT,
    LINE_WIDTH,
    block,
    call_text,
    names_in,
    needed,
    quoted,
)
from passviz.tools.reduce.jobs import ModelCode, ModelDescription
from passviz.tools.reduce.repro.assertions import Assertion, BodyWriter
from passviz.tools.reduce.repro.paths import path_expression

# How a file gets the definitions of the user's script. It imports the script, or it loads single
# definitions from the script's file, or it contains a copy of them.
Access = Literal["import", "load", "copy"]

TEST_TITLE, SCRIPT_TITLE = "# Regression test:", "# Reproducer:"

_CHECKSUM = re.compile(r"\(checksum ([0-9a-f]{8})\)")
_BLANK_CHECKSUM = "(checksum)"
_MODULES = "ast copy faulthandler os subprocess sys tempfile torch passviz"
_STANDARD_IMPORTS = (
    *(Definition(name, f"import {name}", "import") for name in _MODULES.split()),
    Definition("Path", "from pathlib import Path", "import"),
    Definition("Runtime", "from executorch.runtime import Runtime", "import"),
    Definition("tree_leaves", "from torch.utils._pytree import tree_leaves", "import"),
)
_QUANTIZED_KERNELS = Definition(
    "kernels", "import executorch.kernels.quantized  # noqa: F401", "import", always=True
)
_TIME_LIMIT = "faulthandler.dump_traceback_later(30, exit=True)"
_FLAG = re.compile(r"\d{0,2}|true|false|on|off", re.IGNORECASE)
# For each kind of fault: what the pass does wrong, and the end of the test's name.
_WORDING = {
    "crash": ("fails on", "does_not_fail"),
    "hang": ("does not finish on", "finishes"),
    "numerics": ("changes the results of", "keeps_the_results"),
    "runtime": ("makes a wrong program from", "keeps_the_results"),
    "dynamic-size": ("freezes a dynamic size of", "keeps_sizes_dynamic"),
    "oscillation": ("does not converge on", "converges"),
    "iteration-limit": ("does not converge on", "converges"),
}


def is_unedited(text: str) -> bool:
    """Return whether this is a generated file that nobody has changed since."""
    found = _CHECKSUM.search(text)
    return bool(found) and _with_checksum(_CHECKSUM.sub(_BLANK_CHECKSUM, text, 1)) == text


class ReproWriter:
    """Writes one script or test. Afterwards, its attributes say what the file needs to run."""

    def __init__(
        self,
        case: Case,
        culprit: str | None,
        model: ModelDescription,
        destination: Path,
        is_test: bool,
        keep_values: bool,
    ) -> None:
        self._case, self._model, self._destination = case, model, destination
        self._recipe, self._keep_values = case.lowering.request.recipe, keep_values
        kind = case.fault.kind
        wrong, right = _WORDING.get(kind, (f"has a fault ({kind}) on", "is_clean"))
        self._subject = re.sub(r"[^\w.<> -]", "", culprit or "the lowering")
        self._claim = f"{self._subject} {wrong} this model."
        words = (
            re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", self._subject)
            .lower()
            .strip("_")
        )
        self.test_name = f"test_{words}_{right}" if is_test else ""
        self.folders: list[str] = []  # what must be on PYTHONPATH
        self.environment: dict[str, str] = {}  # the variables that must be set
        self.notes: list[str] = []

    def with_flow(
        self, flow: Flow, assertion: Assertion, code: ModelCode | str, access: Access
    ) -> str:
        """Return a file that runs the flow. `code` is the model, or the name of its .pt2."""
        flow = flow.filled({each.marker: self._published(each) for each in flow.private})
        lines = BodyWriter(self._case, flow, self._model).lines(assertion.kind)
        if self.test_name and assertion.raises:
            failed = f"raise AssertionError({quoted(f'{self._subject} fails')}) from error"
            lines = [block("try:", lines), block("except Exception as error:", [failed])]
        body = "\n".join(lines)
        if self._model.is_flat or isinstance(code, ModelCode):
            body = body.replace(", **kwargs)", ")").replace(", args, kwargs)", ", args)")
            body = body.replace("((args, kwargs))", "(args)")
        definitions = list(flow.definitions)
        if assertion.kind == "runtime" and self._model.is_quantized:
            definitions.append(_QUANTIZED_KERNELS)
        return self._file(flow, definitions, code, body, access, assertion.aborts)

    def with_command(self, code: ModelCode | str) -> str:
        """Return a file that runs `passviz check`, for a lowering that no flow describes."""
        words = ["sys.executable", '"-m"', '"passviz"', '"check"', "model", *self._options()]
        command = call_text("", words, LINE_WIDTH - len(f"{2 * INDENT}command = "))[1:-1]
        run = [
            'model = f"{folder}/model.pt2"',
            "torch.export.save(program, model)",
            f"command = [{command}]",
            "done = subprocess.run(command, capture_output=True, text=True)",
        ]
        lines = [
            block("with tempfile.TemporaryDirectory() as folder:", run),
            "assert done.returncode == 0, done.stdout + done.stderr",
        ]
        return self._file(Flow(), [], code, "\n".join(lines), "copy", aborts=False)

    def _file(
        self,
        flow: Flow,
        definitions: list[Definition],
        code: ModelCode | str,
        body: str,
        access: Access,
        aborts: bool,
    ) -> str:
        if isinstance(code, ModelCode):
            blocks = [code.definition, *self._functions([*code.statements, body], aborts)]
            definitions += code.imports
        else:
            load = [f"program = torch.export.load(Path(__file__).with_name({quoted(code)}))"]
            load += ["args, kwargs = program.example_inputs"] * ("args" in names_in(body))
            blocks = self._functions([*load, body], aborts)
        unique: dict[str, Definition] = {}
        for each in (*definitions, *_STANDARD_IMPORTS):
            unique.setdefault(each.name, each)
        head = self._head(flow, list(unique.values()), "\n".join(blocks), access)
        return _with_checksum("\n\n\n".join([*head, *blocks]) + "\n")

    def _functions(self, lines: list[str], aborts: bool) -> list[str]:
        if self.test_name and not aborts:
            return [block(f"def {self.test_name}():", lines)]
        watch = _TIME_LIMIT if self._case.fault.kind == "hang" else "faulthandler.enable()"
        lines = [watch] * aborts + lines + ['print("The fault is not there.")']
        functions = [block("def reproduce():", lines)]
        if self.test_name:
            child = [
                "# The fault ends or blocks the process, so it must happen in a child.",
                "done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)",
                "assert done.returncode == 0, done.stderr",
            ]
            functions.append(block(f"def {self.test_name}():", child))
        return [*functions, block('if __name__ == "__main__":', ["reproduce()"])]

    def _head(
        self, flow: Flow, definitions: list[Definition], source: str, access: Access
    ) -> list[str]:
        """Return the header with the imports, and then each definition that `source` needs."""
        used = needed(definitions, source, lambda each: access == "copy" or not each.in_script)
        local = [each.text for each in used if each.kind == "user-import"]
        folders = [each.folder for each in used if each.folder]
        code = [each for each in used if each.kind == "code"]
        blocks = [each.text for each in code]
        if access == "import" and flow.script and any(each.in_script for each in code):
            script = Path(flow.script.path)
            # A matcher that the script's patterns are registered in must be the script's own too.
            read = names_in("\n".join(each.text for each in code if each.in_script))
            own = [each for each in code if each.in_script or each.name in read]
            names = [each.name for each in own if each.name.isidentifier()]
            local += [f"from {script.stem} import {name}" for name in names]
            local += [f"import {script.stem}  # noqa: F401"] * (not names)
            folders += [str(script.parent), *flow.script.folders]
            blocks = [each.text for each in code if each not in own]
        elif access == "load" and flow.script and any(each.in_script for each in code):
            folders += flow.script.folders
            code = [each for each in needed(definitions, source) if each.kind == "code"]
            blocks = self._loading(flow.script.path, code)
        elif self.test_name and (copied := _classes_and_functions(code)):
            self.notes.append(
                f"The test contains a copy of {', '.join(copied)}, so a fix to the original will "
                "not reach it. Move that to the top level of a module, and import it in the test."
            )
        settings, paths = list(self._settings(flow)), list(self._path_statements(folders))
        everything = needed(
            definitions, "\n".join([*settings, *paths, *blocks, source]), _is_import
        )
        imports = [each.text for each in everything if each.kind == "import"]
        local += [each.text for each in everything if each.kind == "user-import"]
        future = [each for each in imports if _package(each) == "__future__"]
        standard = [each for each in imports if _package(each) in sys.stdlib_module_names]
        groups = (
            self._header(),
            future,
            _sorted_imports({*standard} - {*future}),
            settings,
            _sorted_imports({*imports} - {*standard}),
            [*paths, *_sorted_imports(local)],
        )
        return ["\n\n".join("\n".join(group) for group in groups if group), *blocks]

    def _loading(self, script: str, code: Sequence[Definition]) -> list[str]:
        """Return code that takes definitions from a script which cannot be imported."""
        loaded = [each.name for each in code if each.in_script and each.name.isidentifier()]
        before: list[str] = []
        after: list[str] = []
        late = set(loaded)
        for each in (each for each in code if each.name not in loaded):
            if names_in(each.text) & late:
                late.add(each.name)
            (after if each.name in late else before).append(each.text)
        wanted = ", ".join(map(quoted, ["import", "from", *loaded]))
        name = Path(script).name
        self.notes.append(
            f"Importing {name} would run its lowering, so the test loads {', '.join(loaded)} from "
            f'its source. With that lowering under `if __name__ == "__main__":`, the test could '
            "import them instead."
        )
        first_word = 'getattr(statement, "name", ast.unparse(statement).split()[0])'
        run = 'exec(compile(ast.Module([statement], []), SCRIPT, "exec"))'
        loader = [
            "# Importing the script would run its lowering, so only these statements are run.",
            f"SCRIPT = {self._path(script)}",
            f"WANTED = {{{wanted}}}",
            block(
                "for statement in ast.parse(SCRIPT.read_bytes()).body:",
                [block(f"if {first_word} in WANTED:", [run])],
            ),
        ]
        return [*before, "\n".join(loader), *after]

    def _published(self, value: PrivateValue) -> str:
        """Return the expression that stands for a private value in the file."""
        if not value.is_needed:
            return value.stand_in
        if self._keep_values:
            return value.real
        if not value.secret:
            self.notes.append(f"The fault needs {value.origin}, so its real value is included.")
            return value.real
        if Path(value.secret).is_absolute() and (path := self._reachable(value.secret)):
            return f"str({path})"
        self.environment[value.variable] = value.secret
        self.notes.append(
            f"The fault needs {value.origin}, which is left out of the files. To run them, put it "
            f"in the environment variable {value.variable}. --keep-values writes it into them."
        )
        return f"os.environ[{quoted(value.variable)}]"

    def _settings(self, flow: Flow) -> Iterator[str]:
        """Yield the script's environment variables. Only a flag is surely no token or path."""
        for name, value in flow.environment.items():
            if self._keep_values or _FLAG.fullmatch(value):
                yield f"os.environ[{quoted(name)}] = {quoted(value)}"
            else:
                self.environment[name] = value
                self.notes.append(f"The script sets {name}, which is left out of the files.")

    def _path_statements(self, folders: Iterable[str]) -> Iterator[str]:
        for folder in dict.fromkeys(folders):
            if not self.test_name and Path(folder).resolve() == self._destination.resolve().parent:
                continue  # Python searches a script's own folder
            if path := self._reachable(folder):
                yield f"sys.path.append(str({path}))"
            else:
                self.folders.append(folder)
                self.notes.append(f"To run the files here, add {folder} to PYTHONPATH.")

    def _options(self) -> Iterator[str]:
        recipe, numerics = self._recipe, self._case.lowering.request.numerics
        options = ["--numerics", "--allow-unchecked", f"--backend={recipe.backend}"]
        options += ["--quantize"] * recipe.quantize + ["--dialect=aten"] * (
            recipe.dialect == "aten"
        )
        if switches := option_text(recipe.file_switches | recipe.option_switches):
            options.append(f"--switch={switches}")
        for name in ("atol", "rtol"):
            if (bound := getattr(numerics, name, None)) is not None:
                options.append(f"--{name}={bound}")
        yield from map(quoted, options)
        named = [("--import", place, "") for place in recipe.imports]
        for option in map(parse_pass, recipe.passes):
            named.append(("--pass", option.place, str(option).removeprefix(option.place)))
        for flag, place, rest in named:
            if is_file(place):
                file = f"str({self._path(place)})" + f" + {quoted(rest)}" * bool(rest)
                yield f"{quoted(flag)}, {file}"
            else:
                yield quoted(f"{flag}={place}{rest}")

    def _reachable(self, path: str) -> str | None:
        return path_expression(path, self._destination, self._recipe.directory)

    def _path(self, file: str) -> str:
        """Return an expression for a file. One that cannot be named must be copied alongside."""
        return self._reachable(file) or f"Path(__file__).with_name({quoted(Path(file).name)})"

    def _header(self) -> list[str]:
        versions = self._case.trace.recipe.versions.items()
        listed = ", ".join(f"{name} {number}" for name, number in versions if name != "passviz")
        system = "" if self.test_name else f" on {platform.system()} {platform.machine()}"
        return [
            f"{TEST_TITLE if self.test_name else SCRIPT_TITLE} {self._claim}",
            f"# Generated with {listed}{system} {_BLANK_CHECKSUM}.",
        ]


def _with_checksum(text: str) -> str:
    """The checksum tells an earlier output, which may be replaced, from one that was edited."""
    return text.replace(_BLANK_CHECKSUM, f"(checksum {zlib.crc32(text.encode()):08x})", 1)


def _is_import(definition: Definition) -> bool:
    return definition.kind != "code"


def _classes_and_functions(code: Iterable[Definition]) -> list[str]:
    copied = (each for each in code if each.text.startswith(("class ", "def ", "@")))
    return [each.name for each in copied if each.name.isidentifier()]


def _package(statement: str) -> str:
    return statement.split()[1].partition(".")[0]


def _sorted_imports(statements: Iterable[str]) -> list[str]:
    """Sort import statements, and merge those that import names from the same module."""
    others: set[str] = set()
    names: dict[str, set[str]] = defaultdict(set)
    for statement in statements:
        if found := re.fullmatch(r"from (\S+) import ([\w ]+)", statement):
            names[found[1]].add(found[2])
        else:
            others.add(statement)
    merged = []
    for module, each in sorted(names.items()):
        start = f"from {module} import "
        text = call_text(start, sorted(each), LINE_WIDTH)
        merged.append(text if "\n" in text else start + ", ".join(sorted(each)))
    return [*sorted(others, key=lambda each: (not each.startswith("import "), each)), *merged]
