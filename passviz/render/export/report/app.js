// Ties the panes together. One table of actions is behind the keys, the footer and the help.

const SIDES = ["change", "before", "after"];

const ACTIONS = [
  { keys: ["n"], name: "next change", footer: true, run: (app) => app.toChange(1) },
  { keys: ["p", "N"], name: "previous change", footer: true, run: (app) => app.toChange(-1) },
  { keys: ["s", "ArrowRight"], name: "into", footer: true, run: (app) => app.into() },
  { keys: ["f", "ArrowLeft"], name: "out", footer: true, run: (app) => app.out() },
  { keys: ["j", "ArrowDown"], name: "next step", run: (app) => app.show(app.tree.neighbour(1)) },
  { keys: ["k", "ArrowUp"], name: "previous step", run: (app) => app.show(app.tree.neighbour(-1)) },
  { keys: ["b"], name: "before/after", footer: true, run: (app) => app.flip() },
  { keys: ["]"], name: "next changed node", footer: true, run: (app) => app.toNode(1) },
  { keys: ["["], name: "previous changed node", run: (app) => app.toNode(-1) },
  { keys: ["g"], name: "next graph of this step", run: (app) => app.nextGraph() },
  { keys: ["+", "="], name: "zoom in", footer: true, run: (app) => app.canvas.zoom(1.25) },
  { keys: ["-"], name: "zoom out", footer: true, run: (app) => app.canvas.zoom(0.8) },
  { keys: ["0"], name: "fit", footer: true, run: (app) => app.canvas.fit() },
  { keys: ["/"], name: "search", footer: true, run: () => byId("search").select() },
  { keys: ["Escape"], name: "leave the search", run: (app) => app.search.close() },
  { keys: ["?"], name: "help", footer: true, run: () => byId("help").showModal() },
];

class App {
  constructor(data) {
    const show = (step, where) => this.show(step, where);
    this.data = data;
    this.tree = new Tree(data, show);
    this.search = new Search(data, show);
    this.canvas = new Canvas(data.metrics, (node) => this.pick(node));
    this.side = "change";
    this.node = null;
    byId("headline").textContent = data.headline;
    byId("graph").addEventListener("change", ({ target }) => {
      target.blur();
      show(this.step, { graph: Number(target.value) });
    });
    drawFindings(data, show);
    this.bindKeys();
    const linked = () => data.steps[location.hash.match(/^#step-(\d+)$/)?.[1] - 1];
    addEventListener("hashchange", () => linked() !== this.step && show(linked()));
    const [start, graph] = data.start;
    if (start) show(linked() ?? data.steps[start - 1], { graph });
    else byId("title").textContent = "This trace has no steps.";
  }

  bindKeys() {
    addEventListener("keydown", (event) => {
      const typing = event.target.matches?.("input, select") || byId("help").open;
      const action = ACTIONS.find(({ keys }) => keys.includes(event.key));
      const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
      if (!action || typing || shortcut || !this.step) return;
      event.preventDefault();
      action.run(this);
    });
    const button = ({ keys, name, run }) =>
      html("button", { click: () => this.step && run(this) }, html("kbd", {}, keys[0]), ` ${name}`);
    refill(byId("keys"), ACTIONS.filter(({ footer }) => footer).map(button));
    const keys = ACTIONS.map(({ keys, name }) => [keys.join(" ").replace("Arrow", ""), name]);
    refill(byId("help"), factList([...keys, ["drag, wheel", "pan"], ["Ctrl+wheel", "zoom"]]));
    byId("help").addEventListener("click", () => byId("help").close());
  }

  show(step, { graph = this.view?.graph, node = null, details = null } = {}) {
    if (!step) return;
    this.step = step;
    this.view = step.views.find((view) => view.graph === graph) ?? step.views[0];
    this.node = node ?? this.node;
    this.found = details;
    history.replaceState(null, "", `#step-${step.id}`);
    this.tree.reveal(step);
    const previous = this.drawing;
    this.findDrawing();
    this.draw();
    // The view stays put while the pictures are of one whole graph.
    const whole = (drawing) => drawing && !drawing.wires.some(isCropped);
    const same = this.graph === this.view?.graph && whole(previous) && whole(this.drawing);
    if (previous !== this.drawing && !same) this.canvas.fit(ZOOM.legible);
    this.graph = this.view?.graph;
    const marked = this.drawing?.boxes.find((box) => box[5]) ?? this.drawing?.boxes.find((box) => box[4]);
    this.canvas.reveal(node ?? (this.owner === step ? marked?.[0] : this.changedNodes()[0]));
  }

  // A change that has no picture of its own is shown on that of the nearest step around it.
  findDrawing() {
    this.drawing = this.owner = null;
    for (let step = this.step; step && this.view; step = this.tree.parent(step)) {
      const view = step.views.find(({ graph }) => graph === this.view.graph);
      this.drawing = this.data.drawings[view?.drawing] ?? null;
      if (this.drawing) this.owner = step;
      if (this.drawing || !this.view.changes.length) return;
    }
  }

  draw() {
    const { data, step, view, drawing } = this;
    byId("title").textContent = step.title;
    byId("graph").hidden = step.views.length < 2;
    refill(byId("graph"), step.views.map(({ graph }) => html("option", { value: graph }, data.graphs[graph])));
    byId("graph").value = view?.graph;
    const sideButton = (side) =>
      html("button", { "aria-pressed": side === this.side, click: () => this.flip(side) }, side);
    refill(byId("sides"), SIDES.map(sideButton));
    const summary = ["stage", "graph"].includes(step.kind) ? [] : step.summary; // only its sizes
    refill(byId("caption"), html("div", {}, coloured(summary)), html("div", { class: "muted" }, this.caption()));
    refill(byId("legend"), coloured(drawing?.legend ?? []));
    this.canvas.draw(drawing, this.side, this.node);
    this.drawPanel();
  }

  caption() {
    const { data, step, view, drawing, owner } = this;
    if (!view) return "This step saw no graph.";
    const parts = [data.graphs[view.graph], `${view.sizes.map(count).join(" → ")} nodes`];
    if (!view.changes.length) parts.push("no change");
    if (owner !== step && view.changes.length) {
      parts.push(owner ? `shown on the picture of ${owner.title}` : "no picture");
      parts.push(`passviz export --step ${step.id} draws this step alone`);
    }
    return [...parts, ...(drawing?.omitted ?? [])].join(" · ");
  }

  drawPanel() {
    const { data, step, drawing } = this;
    const changes = this.view?.changes ?? [];
    const change = changes.find(([, place]) => data.nodes[place].id === this.node);
    const drawn = drawing?.nodes.find((place) => data.nodes[place].id === this.node);
    const node = data.nodes[change?.[1]] ?? this.found ?? data.nodes[drawn];
    refill(
      byId("panel"),
      node && nodeSection(node, change),
      html("section", { id: "step" }, html("h3", {}, step.label), factList(step.facts)),
      changes.length > 0 && changesSection(data, changes, (id) => this.pick(id)),
    );
    byId("panel").scrollTop = 0;
  }

  pick(node) {
    if (!this.step) return;
    this.node = node;
    this.found = null;
    this.draw();
    this.canvas.reveal(node);
  }

  flip(side = this.side === "before" ? "change" : "before") {
    this.side = side;
    this.draw();
  }

  changedNodes() {
    return (this.view?.changes ?? []).map(([, place]) => this.data.nodes[place].id);
  }

  toNode(direction) {
    const nodes = this.changedNodes();
    const next = Math.max(nodes.indexOf(this.node) + direction, -1);
    if (nodes.length) this.pick(nodes.at(next % nodes.length));
  }

  nextGraph() {
    const { views } = this.step;
    this.show(this.step, { graph: views[(views.indexOf(this.view) + 1) % views.length]?.graph });
  }

  // Stops at passes, and at the steps inside one only once the user has stepped into it.
  toChange(direction) {
    const passOf = (step) => step && (step.kind === "pass" ? step : passOf(this.tree.parent(step)));
    const entered = new Set();
    for (let step = this.tree.parent(this.step); step; step = this.tree.parent(step)) entered.add(step);
    const isStop = (step) => {
      if (step.status !== "changed" && step.status !== "failed") return false;
      if (passOf(this.tree.parent(step))) return entered.has(this.tree.parent(step));
      return step.kind === "pass" || !step.rows.length;
    };
    const { steps } = this.data;
    const ahead = direction > 0 ? steps.slice(this.step.id) : steps.slice(0, this.step.id - 1).reverse();
    this.show(ahead.find(isStop));
  }

  into() {
    const { rows, id } = this.step;
    this.show(this.data.steps[rows.length ? (rows.find(Number.isInteger) ?? id + 1) - 1 : id]);
  }

  out() {
    const parent = this.tree.parent(this.step);
    this.tree.open.delete(parent ?? this.step);
    this.show(parent ?? this.step);
  }
}

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const ready = unpack(byId("data").textContent).then(
  (data) => new App(data),
  (error) => (byId("title").textContent = `This browser cannot open the report: ${error}`),
);
