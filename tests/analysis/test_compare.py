from msgspec.structs import replace

from passviz.analysis.compare import compare
from passviz.analysis.divergence import first_divergence
from passviz.analysis.structure import same_structure, structural_diff
from passviz.trace import Error, GraphInfo, Origin, Recipe, TraceReader
from tests.builder import TraceBuilder, call, output, placeholder, tensor
from tests.stories import lowering


def chain(*ops, first_id=1, val=None):
    nodes = [placeholder(first_id, "x")]
    for op in ops:
        nodes.append(call(nodes[-1].id + 1, op, nodes[-1].id, val=val))
    return [*nodes, output(nodes[-1].id + 1, nodes[-1].id)]


def graph(nodes):
    return TraceBuilder(nodes).finish().final(1)


def run(*passes):
    built = TraceBuilder(chain("relu"))
    for name, nodes in passes:
        built.step("pass", name, nodes)
    return built.finish()


def test_ids_and_names_are_no_structure_but_shapes_are():
    assert same_structure(graph(chain("relu", "neg")), graph(chain("relu", "neg", first_id=50)))
    assert not same_structure(graph(chain("relu")), graph(chain("relu", val=tensor(2))))


def test_one_node_in_a_chain_of_like_ones_is_found_though_every_id_differs():
    before = graph(chain(*["relu"] * 20))
    after = graph(chain(*["relu"] * 7, "neg", *["relu"] * 13, first_id=3))
    found = structural_diff(before, after).diff
    assert [node.target for node in found.added] == ["aten.neg.default"]
    assert [(change.before.name, change.fields[0]) for change in found.changed] == [
        ("relu_9", "inputs")
    ]
    assert not found.removed


def test_runs_first_differ_at_the_pass_that_was_turned_off():
    comparison = compare(lowering().finish(), lowering(off=["Fuse"]).finish())
    divergence = comparison.divergence
    assert divergence.a.key == divergence.b.key == "to_edge/Fuse#1"
    assert (
        divergence.reason
        == "it changed the graph in A, and was skipped (Fuse:off in --switch) in B"
    )
    assert (comparison.a.delegated_nodes, comparison.b.delegated_nodes) == (1, 2)
    assert list(comparison.graphs) == ["forward/partition 0"]
    assert comparison.settings == {"switches": ("", "Fuse:off in --switch")}


def test_turning_off_a_pass_that_changes_nothing_is_no_difference():
    comparison = compare(lowering().finish(), lowering(off=["Idle"]).finish())
    assert comparison.divergence is None
    assert not comparison.graphs


def test_the_difference_shows_as_soon_as_it_is_recorded_and_no_sooner():
    first = lowering().finish()
    reader = TraceReader("growing")
    for line in lowering(off=["Layout"]).file.getvalue().splitlines(keepends=True):
        reader.feed(line)
        second = reader.trace()
        reached = any(step.name == "Layout" for step in second.steps)
        divergence = first_divergence(first, second)
        assert (divergence and divergence.b.name) == ("Layout" if reached else None)


def test_one_pass_with_two_results():
    divergence = first_divergence(run(("Tidy", chain("neg"))), run(("Tidy", chain("abs"))))
    assert (divergence.a.name, divergence.b.name) == ("Tidy", "Tidy")
    assert (
        first_divergence(run(("Tidy", chain("neg"))), run(("Tidy", chain("neg", first_id=9))))
        is None
    )


def test_a_new_model_line_is_no_difference():
    moved = [replace(node, origin=Origin(source="m.py:9")) for node in chain("relu", "neg")]
    assert not any(structural_diff(graph(chain("relu", "neg")), graph(moved)).diff.counts)


def test_meta_counts_within_a_release_but_not_between_two():
    def tagged(release, tag):
        nodes = [replace(node, meta=(("tag", tag),)) for node in chain("relu")]
        return TraceBuilder(nodes, Recipe(versions={"executorch": release})).finish()

    assert compare(tagged("1.5", "a"), tagged("1.5", "b")).graphs
    between = compare(tagged("1.5", "a"), tagged("1.6", "b"))
    assert (between.divergence, between.graphs, between.meta_compared) == (None, {}, False)
    assert between.settings == {"executorch": ("1.5", "1.6")}


def test_a_step_that_only_one_release_takes_is_no_difference_if_it_only_edits_meta():
    old, new = (TraceBuilder(chain("relu"), Recipe(versions={"executorch": v})) for v in "45")
    new.step("between", "tags", [replace(node, meta=(("tag", "a"),)) for node in chain("relu")])
    assert first_divergence(old.finish(), new.finish()) is None


def test_an_extra_pass_is_the_difference_on_either_side():
    plain = run(("Tidy", chain("neg")))
    extra = run(("Mine", chain("abs")), ("Tidy", chain("neg")))
    assert (first_divergence(plain, extra).a, first_divergence(plain, extra).b.name) == (
        None,
        "Mine",
    )
    assert (first_divergence(extra, plain).a.name, first_divergence(extra, plain).b) == (
        "Mine",
        None,
    )


def test_a_failure_and_another_model_are_differences_too():
    failing = TraceBuilder(chain("relu"))
    failing.step("pass", "Tidy", error=Error("KeyError", "val"))
    assert (
        "raised KeyError in B"
        in first_divergence(run(("Tidy", None)), failing.finish("failed")).reason
    )
    other = TraceBuilder(chain("neg")).finish()
    assert first_divergence(run(), other).reason == "they start from different graphs"


def test_the_hashes_and_object_ids_of_two_compiling_processes_are_no_difference():
    def compiled(seed):
        meta = ("grapharg", f"_hash={seed}"), ("fwd_nn_module_stack", f"{{'{seed}': Linear}}")
        return TraceBuilder([replace(node, meta=meta) for node in chain("relu")]).finish()

    comparison = compare(compiled(1), compiled(2))
    assert (comparison.divergence, comparison.graphs) == (None, {})


def test_op_counts_leave_out_the_graphs_that_later_ones_were_made_from():
    built = TraceBuilder(chain("relu"))
    built.graph(GraphInfo(2, "joint", role="joint", source=1), chain("relu", "neg", first_id=10))
    built.graph(GraphInfo(3, "fw", role="forward", source=2), chain("relu", first_id=20))
    built.graph(GraphInfo(4, "bw", role="backward", source=2), chain("neg", first_id=30))
    trace = built.finish()
    assert compare(trace, trace).a.ops == {"aten.relu.default": 1, "aten.neg.default": 1}
