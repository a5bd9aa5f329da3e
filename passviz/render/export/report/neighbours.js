// Draws one node between its inputs and its users, for a node that the step's drawing omits.

const NEIGHBOURS = { inRow: 3, rowGap: 56, columnGap: 20, port: 26, stub: 20 };

// Returns a drawing in the same format as those from step_pages.py.
function drawNeighbours(data, change, id) {
  const { boxWidth, padding, lineHeight, arrow } = data.metrics;
  const { inRow, rowGap, columnGap, port, stub } = NEIGHBOURS;
  const inputsOf = (state, node) => change[state].get(node)?.inputs ?? [];
  const unique = (ids) => [...new Set(ids)].filter((each) => each !== id && change.has(each));
  const inputs = unique([...inputsOf("after", id), ...inputsOf("before", id)]);
  inputs.sort((a, b) => change.node(a).isWeight - change.node(b).isWeight);
  const usersOf = (node) => ["after", "before"].flatMap((state) => change.users(node, state));
  const users = unique(usersOf(id).map((user) => user.id)).filter((user) => !inputs.includes(user));

  const rows = [inputs.slice(0, inRow), [id], users.slice(0, inRow)];
  const pitch = boxWidth + columnGap;
  const width = Math.max(...rows.map((row) => row.length)) * pitch + columnGap;
  const boxHeight = 3 * lineHeight + 2 * padding;
  const places = new Map();
  rows.forEach((row, level) =>
    row.forEach((node, index) => {
      const x = (width - row.length * pitch + columnGap) / 2 + index * pitch;
      places.set(node, { x, y: stub + level * (boxHeight + rowGap), middle: x + boxWidth / 2 });
    }));

  const wires = [];
  const connect = (source, target, mark, [x0, y0], [x1, y1]) => {
    const bend = (y1 - arrow - y0) / 2;
    const points = [[x0, y0], [x0, y0 + bend], [x1, y0 + bend], [x1, y1 - arrow]];
    wires.push([source, target, mark, "", points]);
  };
  const link = (source, target, offset) => {
    const [was, is] = ["before", "after"].map((state) => inputsOf(state, target).includes(source));
    const [from, to] = [places.get(source), places.get(target)];
    const mark = was && is ? null : is ? "added" : "removed";
    connect(source, target, mark, [from.middle, from.y + boxHeight], [to.middle + offset, to.y]);
  };
  rows[0].forEach((input, index) => {
    const { middle, y } = places.get(input);
    link(input, id, (index - (rows[0].length - 1) / 2) * port);
    if (change.node(input).inputs.length) connect(null, input, null, [middle, y - stub], [middle, y]);
  });
  for (const user of rows[2]) {
    const { middle, y } = places.get(user);
    const foot = y + boxHeight;
    link(id, user, 0);
    if (usersOf(user).length) connect(user, null, null, [middle, foot], [middle, foot + stub]);
  }

  const boxes = [...places].map(([node, { x, y }]) => {
    const mark = change.mark(node);
    const lines = (side) => (change.node(node, side) ? neighbourLines(data, change, node, side) : []);
    const isOp = Boolean(change.node(node).call.short);
    return [node, x, y, boxHeight, mark, mark, isOp, lines("change"), lines("before"), "", []];
  });
  const more = (ids, what) => (ids.length > inRow ? [`${count(ids.length - inRow)} more ${what}`] : []);
  const hidden = [...more(inputs, "of its inputs"), ...more(users, "of its users")];
  const marks = new Set(boxes.map(([, , , , mark]) => mark).filter(Boolean));
  return {
    width,
    height: 3 * boxHeight + 2 * (rowGap + stub),
    boxes,
    wires,
    frames: [],
    replacements: [],
    summary: "",
    legend: [...marks].map((mark) => [`${data.glyphs[mark]} ${mark}`, mark]),
    omitted: [
      `only the nodes next to ${change.node(id).name}; click one to see its neighbours`,
      ...hidden.map((text) => `${text} not drawn`),
    ],
  };
}

function neighbourLines(data, change, id, side) {
  const [node, mark, { lineLength }] = [change.node(id, side), change.mark(id), data.metrics];
  const lines = [
    [`${mark ? `${data.glyphs[mark]} ` : ""}${node.call.short || node.name}`, mark ?? "text"],
    [node.call.short ? node.name : node.binding.role, "muted"],
    [node.call.op === "output" ? "" : change.valueText(id, side), "shape"],
  ];
  const clipped = (text) => (text.length > lineLength ? `${text.slice(0, lineLength - 1)}…` : text);
  return lines.map(([text, role]) => [clipped(text), role]);
}
