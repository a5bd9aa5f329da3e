"""Hand-built traces with the shapes that pictures must cope with."""

import random

from msgspec.structs import replace

from passviz.trace import Call, Error, Match, Node, Origin, Recipe
from tests.builder import TraceBuilder, call, output, placeholder, tensor

HOSTILE = """</script><b a='1' "q">&amp; \\N\\G\\l {x|y} ../\x1b[31m\uffff 图\\"""


def broadcast():
    """Step 1 inserts a repeat, 2 reshapes a scalar, 3 changes nothing, 4 removes a relu."""
    a, b = placeholder(1, "a", tensor(4, 8)), placeholder(2, "b", tensor(1, 8))
    scale = placeholder(3, "scale", tensor(), role="buffer")
    add = call(4, "add", 1, 2, val=tensor(4, 8))
    relu, mul, out = call(5, "relu", 4), call(6, "mul", 5, 3), output(7, 6)
    built = TraceBuilder([scale, a, b, add, relu, mul, out])
    repeat = Node(
        8,
        "repeat",
        Call("call_function", "aten.repeat.default", args="[{}, [4, 1]]"),
        (2,),
        tensor(4, 8),
    )
    add = replace(add, inputs=(1, 8))
    built.step("pass", "Broadcast", [scale, a, b, repeat, add, relu, mul, out])
    scale = replace(scale, val=tensor(1))
    built.step("pass", "Unsqueeze", [scale, a, b, repeat, add, relu, mul, out])
    built.step("pass", "Idle")
    with built.inside("pass", "DropRelu"):
        nodes = [scale, a, b, repeat, add, replace(mul, inputs=(4, 3)), out]
        built.step("rewrite", "relu", nodes, match=Match((4, 5), graph=1))
    return built.finish()


def layers(count):
    """Residual blocks that share a mask. The nodes of block k have ids from 100k + 100."""
    nodes = [placeholder(1, "x"), placeholder(2, "mask")]
    last = 1
    for k in range(count):
        n, block = 100 * k + 100, f"layers.{k}"
        nodes.insert(0, placeholder(n, f"w{k}", role="parameter"))
        nodes += [
            call(n + 1, "norm", last, n, module=f"{block}.norm"),
            call(n + 2, "linear", n + 1, module=f"{block}.attention.q"),
            call(n + 3, "linear", n + 1, module=f"{block}.attention.k"),
            call(n + 4, "bmm", n + 2, n + 3, module=f"{block}.attention"),
            call(n + 5, "mul", n + 4, 2, module=f"{block}.attention"),
            call(n + 6, "add", last, n + 5, module=block),
        ]
        last = n + 6
    return [*nodes, output(3, last)]


def inserted(nodes, new_id, after):
    """`nodes` with a clone put between one node and its users."""
    result = []
    for node in nodes:
        result.append(replace(node, inputs=tuple(new_id if i == after else i for i in node.inputs)))
        if node.id == after:
            result.append(replace(call(new_id, "clone", after), origin=Origin(made_at="p.py:1")))
    return result


def one_step(before, after, name="Pass", **fields):
    built = TraceBuilder(before)
    built.step("pass", name, after, **fields)
    return built.finish()


def tagged(nodes, tag, ids):
    return [replace(n, meta=(("delegation_tag", tag),)) if n.id in ids else n for n in nodes]


def large_match(users=1):
    return unfinished_large_match(users).finish()


def unfinished_large_match(users=1):
    """Step 2 makes a gelu of nodes 10 to 17, and the retrace of step 3 gives its shape."""
    x, scale = placeholder(1, "x"), placeholder(2, "scale", role="buffer")
    match = [call(10, "mul", 1, 2), *(call(i, "add", i - 1, 1) for i in range(11, 18))]
    readers = [call(20 + k, "neg", 17) for k in range(users)]
    out = output(3, *(reader.id for reader in readers))
    built = TraceBuilder([scale, x, *match, *readers, out])
    gelu, readers = call(4, "gelu", 1), [replace(reader, inputs=(4,)) for reader in readers]
    with built.inside("pass", "FuseGelu"):
        nodes = [scale, x, replace(gelu, val=None), *readers, out]
        built.step("rewrite", "gelu", nodes, match=Match(tuple(range(10, 18)), graph=1))
        built.step("between", "retrace", [scale, x, gelu, *readers, out])
    return built


def hostile():
    """Every text that comes from a user holds markup."""
    x = placeholder(1, HOSTILE)
    built = TraceBuilder([x, output(9, 1)], Recipe(model=HOSTILE.replace("/", "")))
    ops = [
        call(
            i,
            HOSTILE,
            i - 1,
            name=HOSTILE,
            module=f"{HOSTILE}.{i}",
            meta=(("delegation_tag", HOSTILE),),
        )
        for i in (2, 3)
    ]
    built.step(
        "pass", HOSTILE, [x, *ops, output(9, 3)], error=Error("ValueError", HOSTILE, HOSTILE, 3)
    )
    return built.finish("failed")


def random_step(seed, kind="pass", kept=0.8):
    """Nodes come, go, are rewired and change places."""
    chance = random.Random(seed)

    def graph():
        ids = [i for i in range(4, 30) if chance.random() < kept]
        ids.insert(chance.randrange(len(ids)), ids.pop())
        nodes = [placeholder(1, "x"), placeholder(2, "y"), placeholder(3, "w", role="parameter")]
        for i in ids:
            inputs = [chance.choice(nodes[-6:]).id for _ in range(chance.randrange(4))]
            module = ("a.b", "a.c", "d", "", "a.b.e")[i // 3 % 5]
            nodes.append(call(i, "op", *inputs, module=module))
        return tagged([*nodes, output(30, ids[-1], ids[0])], "tag0", range(8, 17))

    if kind == "pass":
        return one_step(graph(), graph())
    built = TraceBuilder(graph())
    with built.inside("pass", "Pass"):
        built.step(kind, "", graph())
    return built.finish()
