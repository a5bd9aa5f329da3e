// The side panel, with the details of the selected node and the step above the list of changes.

const LISTED = { changes: 200, neighbours: 20 };

class SidePanel {
  constructor(data, toNode) {
    this.data = data;
    this.toNode = toNode;
    this.scrolls = new Map(); // the scroll position of each list of changes
  }

  draw({ step, node, side }, change) {
    refill(
      byId("details"),
      node !== null && this.nodeSection(change, node, side),
      html("section", { id: "step" }, html("h3", {}, step.label), factList(step.facts)),
    );
    byId("details").scrollTop = 0;
    this.drawChanges(change, node);
  }

  nodeSection(change, id, side) {
    const [state, node, mark] = [change.stateOf(id, side), change.node(id, side), change.mark(id)];
    const heading = html(
      "h3", {}, (node ?? change.node(id)).name, mark && html("span", { class: mark }, `  ${mark}`));
    const when = html("p", { class: "muted" }, `${node ? "" : "not in the graph "}${state} this step`);
    if (!node) return html("section", { id: "node" }, heading, when);
    const nameOf = (other) => change[state].get(other)?.name ?? `#${other}`;
    const args = node.call.args.map((text, index) => (index ? nameOf(node.inputs[index - 1]) : "") + text);
    const links = (ids) => {
      const known = [...new Set(ids)].filter((other) => change[state].has(other));
      const more = known.length - LISTED.neighbours;
      const shown = known.slice(0, LISTED.neighbours);
      const entries = shown.map((other) => entry(this.toNode(other), nameOf(other)));
      return more > 0 ? [...entries, `and ${count(more)} more`] : entries;
    };
    const later = change.laterValue(id, side);
    const facts = [
      ["op", node.call.op],
      ["value", later ? `${later}\n${this.data.laterLegend}` : node.value.text],
      ["module", node.origin.module],
      ["args", args.join("")],
      ["inputs", links(node.inputs)],
      ["users", links(change.users(id, state).map((user) => user.id))],
      ["dialect", node.call.dialect],
      ...[node.value, node.binding, node.origin].flatMap((part) => part.facts),
      ...node.meta,
      ["id", `${id}`],
    ];
    const differences = side === "change" ? (change.edits.get(id)?.lines ?? []) : [];
    const lines = differences.map((line) => html("p", { class: "changed" }, breakable(line)));
    return html("section", { id: "node" }, heading, when, lines, factList(facts));
  }

  // The list is rebuilt only when the step changes, so that it keeps its scroll position.
  drawChanges(change, node) {
    const list = byId("changes");
    const changes = change?.changes ?? [];
    const index = changes.findIndex(([, id]) => id === node);
    if (changes !== this.changes) {
      this.scrolls.set(this.changes, [list.scrollTop, this.entries?.length]);
      const [top = 0, listed = 0] = this.scrolls.get(changes) ?? [];
      Object.assign(this, { change, changes, entries: [] });
      list.hidden = !changes.length;
      refill(list, html("h3", {}, `Changes (${count(changes.length)})`));
      this.extend(Math.max(listed, LISTED.changes));
      list.scrollTop = top;
    }
    if (index >= this.entries.length) this.extend(index + LISTED.changes);
    highlight(list, this.entries[index]);
  }

  extend(length) {
    const { change, changes, entries } = this;
    const list = byId("changes");
    list.querySelector(".more")?.remove();
    for (const [mark, id, lines] of changes.slice(entries.length, length)) {
      const node = change.node(id);
      const words = [coloured([[`${this.data.glyphs[mark]}\u00a0${node.name} `, mark]]), shapeText(change.valueText(id))];
      entries.push(entry(this.toNode(id), words, html("small", {}, breakable(lines?.join("\n") ?? node.call.op))));
      list.append(entries.at(-1));
    }
    if (entries.length < changes.length) {
      const text = `… and ${count(changes.length - entries.length)} more`;
      list.append(html("button", { class: "more", click: () => this.extend(Infinity) }, text));
    }
  }
}
