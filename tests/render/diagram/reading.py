"""Reads a drawn diagram back as a person would: from its characters alone."""

import random
import re

from passviz.render.diagram import DiagramOptions, Scene
from tests.builder import TraceBuilder, call, output, placeholder

UP, DOWN, LEFT, RIGHT = (0, -1), (0, 1), (-1, 0), (1, 0)
ARMS = {
    "│": {UP, DOWN},
    "─": {LEFT, RIGHT},
    "╭": {DOWN, RIGHT},
    "╮": {DOWN, LEFT},
    "╰": {UP, RIGHT},
    "╯": {UP, LEFT},
    "├": {UP, DOWN, RIGHT},
    "┤": {UP, DOWN, LEFT},
    "┬": {DOWN, LEFT, RIGHT},
    "┴": {UP, LEFT, RIGHT},
    "┼": {UP, DOWN, LEFT, RIGHT},
}


def one_step(before, after=None, **fields):
    builder = TraceBuilder(before)
    builder.step("pass", "SomePass", after, **fields)
    trace = builder.finish()
    return trace, trace.steps[0]


def plain(line):
    return "".join(span.text for span in line).rstrip()


def text_of(scene):
    """The whole diagram, without colour."""
    lines = (layout.line(row) for layout in scene.layouts() for row in range(layout.height))
    return "\n".join(map(plain, lines))


def drawn(before, after=None, side_before=False, **options):
    return text_of(
        Scene(*one_step(before, after), before=side_before, options=DiagramOptions(**options))
    )


def row_of(text, word):
    (row,) = [line for line in text.splitlines() if re.search(rf"(?<![\w.]){word}\b", line)]
    return " ".join(row.split())


def op(node_id, *inputs, **fields):
    """A node whose op and name are both n<id>, so that the picture says which it is."""
    return call(node_id, f"n{node_id}", *inputs, name=f"n{node_id}", **fields)


def random_graph(seed, size):
    chance = random.Random(seed)
    nodes = [placeholder(i, f"n{i}") for i in range(1, chance.randint(2, 5))]
    reach = chance.choice([2, 4, 12, 60])
    while len(nodes) < size:
        near = nodes if chance.random() < 0.05 else nodes[-reach:]
        count = chance.choice([0, 1, 1, 1, 1, 1, 2, 2, 2, 3, chance.randint(1, 12)])
        nodes.append(op(len(nodes) + 1, *(chance.choice(near).id for _ in range(count))))
    return nodes


def layered_model(layers):
    """Residual blocks with a weight each. Layer k's ops have the ids 10k+11 to 10k+15."""
    weights = [placeholder(10 * k + 10, f"w{k}", role="parameter") for k in range(layers)]
    nodes, x = [*weights, placeholder(1, "x")], 1
    for k in range(layers):
        i, module = 10 * k + 10, f"model.layers.{k}"
        nodes += [
            call(i + 1, "linear", x, i, module=f"{module}.mlp.up"),
            call(i + 2, "sigmoid", i + 1, module=f"{module}.mlp.act"),
            call(i + 3, "tanh", i + 1, module=f"{module}.mlp.act"),
            call(i + 4, "mul", i + 2, i + 3, module=f"{module}.mlp"),
            call(i + 5, "add", i + 4, x, module=module),
        ]
        x = i + 5
    return [*nodes, output(2, x)]


def read_operands(text, box_width):
    """For each n<id> in the picture, its operands in order."""
    lines = [line.ljust(400) for line in text.splitlines()]
    boxes = list(_boxes(lines, box_width))
    outlets = {}
    for left, top, rows in boxes:
        ops = [row for row in rows if row["op"]]
        living = [row for row in ops if not row["ghost"]]
        outlets[left + 4, top + len(rows) + 1] = (living or ops)[-1]["op"]
    operands = {}
    for left, top, rows in boxes:
        ports = [x for x in range(left, left + box_width) if lines[top][x] == "┴"]
        wired = [_source(lines, x, top, outlets) for x in ports]
        above = above_living = None
        for row in rows:
            if row["op"]:
                previous = above if row["ghost"] else above_living
                current = operands[row["op"]] = [previous] if previous else wired
                above = row["op"]
                above_living = above_living if row["ghost"] else above
            elif row["stub"]:
                current.insert(row["number"] - 1, row["stub"])
    return operands


def _boxes(lines, width):
    for top, line in enumerate(lines[:-1]):
        for found in re.finditer("╭", line):
            left = found.start()
            if line[left + width - 1] == "╮" and _is_inside(lines[top + 1], left, width):
                rows = []
                while _is_inside(inner := lines[top + 1 + len(rows)], left, width):
                    rows.append(_row(inner[left + 1 : left + width - 1]))
                yield left, top, rows


def _is_inside(line, left, width):
    inner = line[left + 1 : left + width - 1]
    return line[left] in "│╎" and re.search(r"\w", inner) and not ARMS.keys() & set(inner)


def _row(text):
    own = re.match(r" ([-+~ ]) n(\d+)", text)
    stub = re.match(r" +◂ n(\d+)(?: +in (\d+))?", text)
    return {
        "op": own and int(own[2]),
        "ghost": own and own[1] == "-",
        "stub": stub and int(stub[1]),
        "number": stub and int(stub[2] or 1),
    }


def _source(lines, x, y, outlets):
    """Follows every branch of a wire. It must have no loose end, and exactly one source."""
    sources, seen, heads = set(), set(), [(x, y, UP)]
    while heads:
        x, y, (dx, dy) = heads.pop()
        x, y = x + dx, y + dy
        while dx and lines[y][x] == "│":
            x += dx
        if (x, y) in outlets:
            assert lines[y][x] == "┬"
            sources.add(outlets[x, y])
        elif (x, y) not in seen and not (dy > 0 and _is_port(lines, x, y)):
            seen.add((x, y))
            arms = ARMS.get(lines[y][x], set())
            assert (-dx, -dy) in arms, f"a wire is broken at line {y}, cell {x}"
            heads += [(x, y, arm) for arm in arms - {(-dx, -dy)}]
    (source,) = sources
    return source


def _is_port(lines, x, y):
    left = lines[y].rfind("╭", 0, x)
    below = re.match(r"[│╎] [-+~ ] n\d", lines[y + 1][left:]) if left >= 0 else None
    return lines[y][x] == "┴" and below and "╮" not in lines[y][left:x]
