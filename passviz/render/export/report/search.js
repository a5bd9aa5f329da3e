// Finds steps by name, and nodes at the step where each first fitted the words.

const HITS_LISTED = 100;

class Search {
  constructor(data, onChoose) {
    this.data = data;
    this.onChoose = onChoose;
    this.input = byId("search");
    this.input.addEventListener("input", () => this.run());
    this.input.addEventListener("keydown", (event) => this.onKey(event));
  }

  // Every version of every node, in the order in which the steps brought them.
  get appearances() {
    if (this.known) return this.known;
    const { steps, nodes, present } = this.data;
    const found = [];
    const add = (step, graph, place, event) => {
      const node = nodes[place];
      const text = `${node.name} ${node.op} ${node.module} ${node.value}`.toLowerCase();
      found.push({ step, graph, node, event, text });
    };
    for (const [id, graph, places] of present) {
      for (const place of places) add(steps[id - 1], graph, place, "present");
    }
    for (const step of steps.filter((each) => !each.rows.length)) {
      for (const { graph, changes } of step.views) {
        for (const [mark, place] of changes) if (mark !== "removed") add(step, graph, place, mark);
      }
    }
    return (this.known = found.sort((a, b) => a.step.id - b.step.id));
  }

  run() {
    const words = this.input.value.toLowerCase().replace(/,\s+/g, ",").split(/\s+/).filter(Boolean);
    byId("tree").hidden = words.length > 0;
    byId("results").hidden = !words.length;
    this.cursor = -1;
    if (!words.length) return refill(byId("results"));
    const fits = (text) => words.every((word) => text.includes(word));
    const steps = this.data.steps.filter((s) => s.kind !== "rewrite" && fits(s.label.toLowerCase()));
    const seen = new Set();
    const nodes = this.appearances.filter(
      ({ node, text }) => fits(text) && !seen.has(node.id) && seen.add(node.id));
    refill(
      byId("results"),
      this.list("Steps", steps, (step) =>
        entry(() => this.onChoose(step), step.label, html("small", {}, coloured(step.summary)))),
      this.list("Nodes", nodes, ({ step, graph, node, event }) =>
        entry(
          () => this.onChoose(step, { graph, node: node.id, details: node }),
          coloured([[`${node.name} `, "text"], [node.value, "shape"]]),
          html("small", {}, `${event} in ${step.title}`),
        )),
    );
  }

  list(name, hits, line) {
    const more = hits.length - HITS_LISTED;
    return [
      html("h3", {}, `${name} (${count(hits.length)})`),
      hits.slice(0, HITS_LISTED).map(line),
      more > 0 && html("p", { class: "muted" }, `… and ${count(more)} more. Add a word.`),
    ];
  }

  onKey(event) {
    if (event.key === "Escape") return this.close();
    const direction = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    const entries = byId("results").querySelectorAll(".entry");
    if (!direction || !entries.length) return;
    event.preventDefault();
    entries[this.cursor]?.classList.remove("current");
    this.cursor = (Math.max(this.cursor + direction, -1) + entries.length) % entries.length;
    entries[this.cursor].classList.add("current");
    entries[this.cursor].scrollIntoView({ block: "nearest" });
    entries[this.cursor].click();
  }

  close() {
    this.input.value = "";
    this.input.blur();
    this.run();
    byId("tree").querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  }
}
