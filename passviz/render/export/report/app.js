// Tracks the current step, graph and node (the "place"), mirrors it in the URL, and updates the panes.

const SIDES = ["change", "before", "after"];

// Returns a fragment such as `#step-60&graph=2&node=117&side=before`, omitting default values.
function toAddress({ step, view, node, side, unfolded, section }, { text, inGraph } = {}) {
  const parts = [
    `#step-${step.id}`,
    view !== step.views[0] && `graph=${view.graph}`,
    node && `node=${node}`,
    side !== "change" && `side=${side}`,
    unfolded && "unfolded",
    section && `section=${section}`,
    text && `${inGraph ? "search-graph" : "search"}=${encodeURIComponent(text.toWellFormed())}`,
  ];
  return parts.filter(Boolean).join("&");
}

function fromAddress(address) {
  const given = new URLSearchParams(address.replace(/^#step-/, "step="));
  const [step, graph, node] = ["step", "graph", "node"].map((name) => Number(given.get(name)) || null);
  const search = { text: given.get("search-graph") ?? given.get("search") ?? "", inGraph: given.has("search-graph") };
  const [side, section] = ["side", "section"].map((name) => given.get(name));
  return { step, graph, node, side, section, search, unfolded: given.has("unfolded") };
}

class ReportApp {
  constructor(data) {
    const to = (link) => this.to(link);
    const toNode = (node) => ({ href: toAddress({ ...this.place, node }), choose: () => this.pick(node) });
    this.data = data;
    data.steps = data.steps.map((step) => ({ name: step.label, title: step.label, ...step }));
    byId("headline").textContent = data.headline;
    if (!data.start) {
      drawFindings(data, to);
      byId("title").textContent = "This trace has no steps.";
      return;
    }
    this.graphs = new Graphs(data.nodes);
    this.tree = new StepTree(data, (step) => this.toStep(step));
    this.canvas = new Canvas(data, toNode, (node) => this.unfold(node));
    this.panel = new SidePanel(data, toNode);
    this.search = new SearchPane(this);
    this.tabs = new SectionTabs(data.sections, to, (section) => this.go({ section }));
    drawFindings(data, to);
    this.withMetaOnly = false;
    bindKeys(this);
    byId("graph").addEventListener("change", ({ target }) => {
      target.blur();
      this.toStep(this.place.step, Number(target.value));
    });
    byId("fold").addEventListener("click", () => this.toggleFold());
    addEventListener("popstate", () => this.openAddress());
    this.openAddress();
  }

  step(id) {
    return this.data.steps[id - 1];
  }

  openAddress() {
    const linked = fromAddress(location.hash);
    const exists = Boolean(this.step(linked.step));
    this.show(this.placeOf(exists ? linked : this.data.start));
    // The side that the user chose is kept between steps, unlike one that a link or a result sets.
    this.chosenSide = history.state?.chosenSide ?? "change";
    this.search.restore(linked.search);
    if (!exists && location.hash.startsWith("#step-")) {
      const asked = location.hash.slice("#step-".length).split("&")[0];
      byId("missing").textContent = `There is no step ${asked}. This report has steps 1 to ${this.data.steps.length}.`;
    }
    this.remember(false);
  }

  // Resolves the ids in a link to a place. Only the step is required.
  placeOf({ step: id, graph, node = null, side, unfolded = false, section }) {
    const step = this.step(id);
    return {
      step,
      view: step.views.find((view) => view.graph === graph) ?? step.views[0],
      node,
      side: SIDES.includes(side) ? side : "change",
      unfolded,
      section: this.data.sections.some(({ name }) => name === section) ? section : null,
    };
  }

  // Returns the address and the action for the link of a search result, a finding or a section row.
  to(link) {
    if (!this.step(link.step)) {
      const first = this.graphs?.firstAppearance(link.node);
      link = first ? { ...first, node: link.node, side: first.event === "present" ? "before" : "change" } : {};
    }
    if (!link.step) return { href: "#", choose: () => say("That node is not in this report.") };
    return { href: toAddress(this.placeOf(link)), choose: () => this.go(this.placeOf(link)) };
  }

  // Updates the place. If `isMove` is set, the browser's Back button returns to the previous one.
  go(changes, isMove = true) {
    this.show({ ...this.place, ...changes });
    this.remember(isMove);
  }

  remember(isMove) {
    const address = toAddress(this.place, this.search.query);
    // Browsers limit the rate of history updates, so a held key makes one update on release.
    if (this.keyIsHeld) return;
    const isNew = isMove && address !== location.hash;
    history[isNew ? "pushState" : "replaceState"]({ chosenSide: this.chosenSide }, "", address);
  }

  show(place) {
    const [was, previous] = [this.place, this.drawing];
    const { step, view } = place;
    if (view !== was?.view) this.change = view && new GraphChange(this.graphs, step, view);
    if (!this.change?.has(place.node)) place.node = null;
    this.place = place;
    this.drawing = this.findDrawing(was);
    if (step !== was?.step) this.tree.select(step);
    byId("missing").textContent = "";
    if (view !== was?.view || place.side !== was?.side) this.search.graphChanges();
    this.tabs.show(place.section);
    this.drawHeading();
    this.panel.draw(place, this.change);
    this.canvas.draw(this.drawing, place.side, place.node);

    // Keep the pan and zoom if both drawings show the whole of the same graph.
    const isWhole = (drawing) => drawing && !drawing.omitted.length && !boxesOf(drawing).some((b) => b.members.length);
    const alike = view?.graph === was?.view?.graph && isWhole(previous) && isWhole(this.drawing);
    if (this.drawing !== previous && !alike) this.canvas.fit();
    else if (view !== was.view || (place.node && place.node !== was.node)) this.canvas.reveal();
    else if (place.side !== was.side) this.canvas.revealIfOutOfView();
  }

  // Returns the step's drawing, unfolded if that is needed to show the selected node.
  // If the drawing omits the node, returns a drawing of the node and its neighbours.
  findDrawing(was) {
    const { place, change } = this;
    if (!change) return null;
    const own = change.drawings.map((index) => this.data.drawings[index]);
    const fitting = own.slice(place.unfolded ? -1 : 0).find((each) => !place.node || hasBox(each, place.node));
    place.unfolded = own.length > 1 && (fitting ? fitting === own[1] : place.unfolded);
    if (fitting) return fitting;
    if (place.view === was?.view && place.node === was.node && !own.includes(this.drawing)) return this.drawing;
    const firstOp = () => [...change.after.values()].find(({ call }) => call.short) ?? change.after.values().next().value;
    const centre = place.node ?? change.changes[0]?.[1] ?? firstOp()?.id;
    return centre ? drawNeighbours(this.data, change, centre) : null;
  }

  drawHeading() {
    const { data, drawing } = this;
    const { step, view, side, unfolded } = this.place;
    byId("title").textContent = step.title;
    byId("graph").hidden = step.views.length < 2;
    refill(byId("graph"), step.views.map(({ graph }) => html("option", { value: graph }, this.graphs.label(graph))));
    byId("graph").value = view?.graph;
    byId("fold").hidden = !(view?.drawings.length > 1);
    byId("fold").textContent = unfolded ? "fold" : "unfold";
    const sideButton = (each) => html("button", { "aria-pressed": each === side, click: () => this.flip(each) }, each);
    refill(byId("sides"), SIDES.map(sideButton));
    const effect = ["stage", "graph"].includes(step.kind) ? [] : step.summary; // these would repeat the node counts
    refill(
      byId("caption"),
      html("div", {}, drawing?.summary && `${drawing.summary}  `, coloured(effect)),
      html("div", { class: "muted" }, this.caption()),
    );
    drawBlame(data, step, (link) => this.to(link));
    refill(byId("legend"), coloured(drawing?.legend ?? []));
  }

  caption() {
    const { step, view } = this.place;
    if (!view) return "This step has no graph.";
    const parts = [
      this.graphs.label(view.graph),
      `${view.sizes.map(count).join(" → ")} nodes`,
      view.isNew && "this step created this graph",
      !view.changes.length && "no change",
      step.metaOnly && "only node metadata changed",
      ...(this.drawing?.omitted ?? []),
      !view.drawings.length && `passviz export --step ${step.id} draws the whole step`,
    ];
    return parts.filter(Boolean).join(" · ");
  }

  // Goes to a step. The node stays selected unless showing it would hide the step's change.
  toStep(step, graph = this.place.view?.graph) {
    if (!step) return;
    const place = this.placeOf({ step: step.id, graph, side: this.chosenSide });
    const { node } = this.place;
    const drawn = hasBox(this.data.drawings[place.view?.drawings[0]], node);
    this.go({ ...place, node: drawn || !place.view?.changes.length ? node : null });
  }

  toChange(direction) {
    const step = this.tree.nextChange(direction, this.withMetaOnly);
    if (step) return this.toStep(step);
    const skipped = this.tree.nextChange(direction, true) ? ", except in metadata (press a to include those steps)" : "";
    say(`No ${direction > 0 ? "later" : "earlier"} change${skipped}.`);
  }

  toggleMetaOnly() {
    this.withMetaOnly = !this.withMetaOnly;
    say(`n and p now ${this.withMetaOnly ? "stop at" : "skip"} metadata-only steps.`);
  }

  nextGraph() {
    const { step, view } = this.place;
    this.toStep(step, step.views[(step.views.indexOf(view) + 1) % step.views.length]?.graph);
  }

  nextSection() {
    this.go({ section: this.tabs.after(this.place.section) });
  }

  // Selects a node. Going from one node to another is a move, which Back undoes.
  pick(node, isMove = Boolean(node && this.place.node)) {
    const { side } = this.place;
    this.go({ node, side: !node || this.change.node(node, side) ? side : "change" }, isMove);
  }

  toNode(direction) {
    const nodes = (this.change?.changes ?? []).map(([, id]) => id);
    const next = Math.max(nodes.indexOf(this.place.node) + direction, -1);
    if (nodes.length) this.pick(nodes.at(next % nodes.length), false);
  }

  flip(side = this.place.side === "before" ? "change" : "before") {
    this.chosenSide = side;
    this.go({ side }, false);
  }

  // Unfolds a match and selects its first node with an outside input, which is near the top.
  unfold(fold) {
    const { members } = boxesOf(this.drawing).find(({ node }) => node === fold);
    const isOutside = (id) => !members.includes(id) && this.change.node(id)?.isWeight === false;
    const node = members.find((id) => this.change.node(id).inputs.some(isOutside)) ?? fold;
    const { side } = this.place;
    this.go({ unfolded: true, node, side: this.change.node(node, side) ? side : "change" });
  }

  toggleFold() {
    const folds = boxesOf(this.drawing).filter(({ members }) => members.length);
    const fold = folds.find(({ mark }) => mark === "removed") ?? folds[0];
    if (fold) this.unfold(fold.node);
    else this.go({ unfolded: !this.place.unfolded, node: null });
  }

  escape() {
    if (byId("search").value) this.search.close();
    else if (this.place.section) this.go({ section: null });
    else this.pick(null);
  }
}

function say(text) {
  refill(byId("notice"), html("span", {}, text));
}

function showError(error) {
  byId("broken").textContent = `A script error occurred, so this page may be wrong: ${error}`;
}

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

addEventListener("error", ({ message }) => showError(message));
unpack(byId("data").textContent)
  .then((data) => new ReportApp(data))
  .catch(showError)
  .finally(() => document.body.setAttribute("aria-busy", false));
