// The search box and its results, across all steps or in the displayed graph.

const HITS_LISTED = 100;
const SCOPES = ["all steps", "this graph"];
const EXAMPLES = `conv          a name, op, module or dtype
op:permute    also name:, module:, dtype:, shape:
1x4x6x8       or (1, 4, 6, 8)
i8[1,*,8]     * is any size
relu layer1   all the words must match`;

class SearchPane {
  constructor(app) {
    this.app = app;
    this.scope = SCOPES[0];
    this.entries = [];
    this.input = byId("search");
    this.input.addEventListener("input", () => {
      this.run();
      app.remember(false);
    });
    this.input.addEventListener("keydown", (event) => this.onKey(event));
  }

  get query() {
    return { text: this.input.value.trim(), inGraph: this.scope === SCOPES[1] };
  }

  restore({ text, inGraph }) {
    if (text === this.query.text && (!text || inGraph === this.query.inGraph)) return;
    this.input.value = text;
    this.scope = SCOPES[Number(inGraph)];
    this.run();
  }

  graphChanges() {
    if (this.query.inGraph) this.run();
  }

  // Returns each matching node once, at the step where it first matched.
  hitsInTrace(fits) {
    const hits = new Map();
    for (const { step, graph, event, node } of this.app.graphs.appearances(fits)) {
      if (hits.has(node.id)) continue;
      const side = event === "present" ? "before" : "change";
      const where = `${event === "present" ? "present before" : `${event} in`} ${this.app.step(step).title}`;
      hits.set(node.id, { node, where, link: { step, graph, node: node.id, side } });
    }
    return [...hits.values()];
  }

  // Returns the matching nodes in the displayed graph, including those that the step removed.
  hitsInGraph(fits) {
    const { change, place } = this.app;
    if (!change) return [];
    const ghosts = [...change.before.values()].filter(({ id }) => !change.after.has(id));
    const nodes = place.side === "before" ? [...change.before.values()] : [...change.after.values(), ...ghosts];
    return nodes.filter(fits).map((node) => {
      const side = change.node(node.id, place.side) ? place.side : "change";
      return { node, where: node.call.op, link: { step: place.step.id, graph: change.graph, node: node.id, side } };
    });
  }

  run() {
    const text = this.input.value.trim();
    byId("tree").hidden = Boolean(text);
    byId("results").hidden = !text;
    this.cursor = -1;
    this.entries = [];
    const scopeButton = (scope) =>
      html("button", { "aria-pressed": scope === this.scope, click: () => this.setScope(scope) }, scope);
    const scopes = html("p", { class: "choices" }, SCOPES.map(scopeButton));
    refill(byId("results"), text && [scopes, ...this.results(text)]);
  }

  results(text) {
    let fits;
    try {
      fits = parseQuery(text);
    } catch (error) {
      if (!(error instanceof QueryError)) throw error;
      return [html("p", { class: "warning" }, error.message)];
    }
    const everywhere = this.scope === SCOPES[0];
    const nodes = everywhere ? this.hitsInTrace(fits) : this.hitsInGraph(fits);
    const steps = everywhere ? stepsNamed(this.app.data.steps, text) : [];
    if (!nodes.length && !steps.length) {
      return [html("p", {}, `No matches in ${this.scope}.`), html("pre", { class: "muted" }, EXAMPLES)];
    }
    return [
      this.list("Nodes", nodes, ({ node, where, link }) =>
        this.hit(link, [`${node.name} `, shapeText(node.value.text)], where)),
      this.list("Steps", steps, ({ id, label, method, summary }) =>
        this.hit({ step: id }, label, [method && `${method}  `, ...coloured(summary)])),
    ];
  }

  hit(link, heading, remark) {
    const index = this.entries.length;
    const element = entry({ ...this.app.to(link), choose: () => this.choose(index) }, heading, html("small", {}, remark));
    element.dataset.link = JSON.stringify(link);
    this.entries.push(element);
    return element;
  }

  choose(index) {
    this.cursor = index;
    highlight(byId("results"), this.entries[index]);
    this.app.to(JSON.parse(this.entries[index].dataset.link)).choose();
  }

  list(name, hits, line) {
    const more = hits.length - HITS_LISTED;
    return hits.length > 0 && html(
      "div",
      {},
      html("h3", {}, `${name} (${count(hits.length)})`),
      hits.slice(0, HITS_LISTED).map(line),
      more > 0 && html("p", { class: "muted" }, `… and ${count(more)} more. Add a word to narrow the search.`),
    );
  }

  setScope(scope) {
    this.scope = scope;
    this.run();
    this.app.remember(false);
    this.input.focus();
  }

  onKey(event) {
    if (event.key === "Escape") return this.close();
    if (event.key === "Tab" && this.input.value && !event.shiftKey) {
      event.preventDefault();
      return this.setScope(SCOPES.find((scope) => scope !== this.scope));
    }
    const direction = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    const { length } = this.entries;
    if (!direction || !length) return;
    event.preventDefault();
    this.choose((Math.max(this.cursor + direction, -1) + length) % length);
  }

  close() {
    this.input.value = "";
    this.input.blur();
    this.run();
    this.app.remember(false);
    byId("tree").querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  }
}
