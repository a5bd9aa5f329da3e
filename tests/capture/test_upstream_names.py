"""Each upstream class that passviz knows by its bare name is still where it was, by that name."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import passviz

EXIR = "executorch.exir"
DESCRIPTORS = "torch._functorch._aot_autograd.descriptors"
HOMES = {
    "BackendOpOverload": f"{EXIR}.dialects.backend._ops",
    "BdbQuit": "bdb",
    "EdgeOpOverload": f"{EXIR}.dialects.edge._ops",
    "ExportPass": f"{EXIR}.pass_base",
    "ExportedProgramPassBase": f"{EXIR}.pass_base",
    "ExportedProgramPassManager": f"{EXIR}.pass_manager",
    "FakeQuantizerBase": "torchao.quantization.qat.fake_quantizer",
    "GradAOTOutput": DESCRIPTORS,
    "GraphPatternEntry": "torch._inductor.pattern_matcher",
    "InputMutationAOTOutput": DESCRIPTORS,
    "LoweringPatternEntry": "torch._inductor.pattern_matcher",
    "LoweredBackendModule": f"{EXIR}.lowered_backend_module",
    "MemoryPlanningPass": f"{EXIR}.passes.memory_planning_pass",
    "OpOverload": "torch._ops",
    "OpOverloadPacket": "torch._ops",
    "PassBase": "torch.fx.passes.infra.pass_base",
    "PassManager": "torch.fx.passes.infra.pass_manager",
    "PatternMatcherPass": "torch._inductor.pattern_matcher",
    "PlainAOTInput": DESCRIPTORS,
    "PlainAOTOutput": DESCRIPTORS,
    "TangentAOTInput": DESCRIPTORS,
    "ProxyValue": f"{EXIR}.pass_base",
    "TensorSpec": f"{EXIR}.tensor",
    "_CortexMLoweringPass": "executorch.backends.cortex_m.passes.cortex_m_pass_manager",
    "_ExportedProgramGraphPassAdapter": "executorch.backends.arm._passes.arm_pass_manager",
}
# Only releases after this one have them.
NEWER = {"_CortexMLoweringPass": (1, 5)}


@pytest.mark.parametrize("name", HOMES)
def test_upstream_still_has_the_class(name):
    release = tuple(map(int, import_module("executorch.version").__version__.split(".")[:2]))
    kind = getattr(import_module(HOMES[name]), name, None)
    if name in NEWER and release <= NEWER[name]:
        assert kind is None, f"This release has {name} already."
    else:
        assert isinstance(kind, type)
        assert kind.__name__ == name


def compared_names(sources):
    """The class names that code holds against some `__name__`, directly or through variables."""
    trees = [ast.parse(source) for source in sources]
    constants = assignments(statement for tree in trees for statement in tree.body)
    scopes = (n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.FunctionDef))
    names = set()
    for scope in scopes:
        values = constants | assignments(ast.walk(scope))
        for sides in map(sides_of, ast.walk(scope)):
            parts = [list(expanded(side, values, set())) for side in sides]
            for index, side in enumerate(parts):
                if any(getattr(n, "attr", "") in ("__name__", "__qualname__") for n in side):
                    others = (n for other in parts[:index] + parts[index + 1 :] for n in other)
                    names.update(n.value for n in others if is_class_name(n))
    return names


def assignments(nodes):
    values = {}
    for node in nodes:
        match node:
            case (
                ast.Assign([ast.Name(name)], value)
                | ast.AnnAssign(ast.Name(name), _, value)
                | ast.NamedExpr(ast.Name(name), value)
            ) if value:
                values.setdefault(name, []).append(value)
    return values


def sides_of(node):
    match node:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.Call(ast.Attribute(left, method), [other, *_]):
            return (
                [left, other] if method in ("startswith", "endswith", "get", "isdisjoint") else []
            )
        case ast.BinOp(left, ast.BitAnd(), other) | ast.Subscript(left, other):
            return [left, other]
        case ast.Match(subject, cases):
            return [subject, *(case.pattern for case in cases)]
    return []


def expanded(expression, values, seen):
    for node in ast.walk(expression):
        yield node
        if isinstance(node, ast.Name) and node.id not in seen:
            seen.add(node.id)
            for value in values.get(node.id, ()):
                yield from expanded(value, values, seen)


def is_class_name(node):
    text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
    return text.isidentifier() and text.lstrip("_")[:1].isupper() and not text.isupper()


@pytest.mark.parametrize(
    "body",
    [
        "return type(x).__name__ == 'Moved'",
        "return any(base.__name__ in NAMES for base in x.__mro__)",
        "name = type(x).__name__; return name.endswith(('Moved', 'lower'))",
        "return {'Moved': 1}.get(x.__qualname__)",
        "return {base.__name__ for base in x.__mro__} & {'Moved'}",
    ],
)
def test_the_scan_finds_each_way_of_comparing(body):
    assert compared_names(["NAMES = ('Moved',)", f"def f(x): {body}"]) == {"Moved"}


def test_every_class_name_that_passviz_compares_is_listed():
    sources = (path.read_text() for path in Path(passviz.__file__).parent.rglob("*.py"))
    assert compared_names(sources) - {*HOMES, "NoneType"} == set(), "Add these to HOMES."
