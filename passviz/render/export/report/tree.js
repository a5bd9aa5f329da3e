// The step tree. A row is either a step's id or a folded group of adjacent unchanged steps.

const didSomething = ({ status }) => status === "changed" || status === "failed";

class StepTree {
  constructor(data, onChoose) {
    this.data = data;
    this.onChoose = onChoose;
    this.open = new Set(data.steps.filter((step) => step.kind === "stage"));
    for (const step of data.steps) {
      if (step.kind === "pass" && didSomething(step) && !step.metaOnly && step.inFocus) this.openAround(step);
    }
    this.draw();
  }

  parent(step) {
    return this.data.steps[step.parent - 1];
  }

  *ancestors(step) {
    while ((step = this.parent(step))) yield step;
  }

  openAround(step) {
    for (const inner of [step, ...this.ancestors(step)]) {
      const rows = this.parent(inner)?.rows ?? this.data.top;
      this.open.add(this.parent(inner)).add(rows.find((row) => row.rows?.includes(inner.id)));
    }
  }

  select(step) {
    this.lines.get(this.current)?.setAttribute("aria-selected", false);
    this.current = step;
    if (!this.lines.has(step)) {
      this.openAround(step);
      this.draw();
    }
    this.lines.get(step).setAttribute("aria-selected", true);
    this.lines.get(step).scrollIntoView({ block: "nearest" });
  }

  neighbour(direction) {
    const steps = [...this.lines.keys()].filter((item) => item.id);
    return steps[steps.indexOf(this.current) + direction];
  }

  // Returns the next pass that changed a graph. Steps inside a pass count once the user has entered it.
  nextChange(direction, withMetaOnly) {
    const entered = new Set(this.ancestors(this.current));
    const isStop = (step) => {
      if (!didSomething(step) || !step.inFocus) return false;
      const parent = this.parent(step);
      const inPass = [...this.ancestors(step)].some(({ kind }) => kind === "pass");
      if (step.metaOnly && !withMetaOnly && !(inPass && parent.metaOnly)) return false;
      return inPass ? entered.has(parent) : step.kind === "pass" || !step.rows.length;
    };
    const [{ steps }, { id }] = [this.data, this.current];
    return (direction > 0 ? steps.slice(id) : steps.slice(0, id - 1).reverse()).find(isStop);
  }

  // Returns the first step inside the current one, or the next step if it has no children.
  inner() {
    const { rows, id } = this.current;
    return this.data.steps[rows.length ? (rows.find(Number.isInteger) ?? id + 1) - 1 : id];
  }

  // Collapses the parent of the current step, and returns it.
  leave() {
    const outer = this.parent(this.current) ?? this.current;
    this.open.delete(outer);
    this.draw();
    return outer;
  }

  toggle(item) {
    if (!this.open.delete(item)) this.open.add(item);
    this.draw();
  }

  draw() {
    this.lines = new Map();
    const add = (rows, depth) => {
      for (const row of rows) {
        const item = this.data.steps[row - 1] ?? row;
        this.lines.set(item, this.line(item, depth));
        if (this.open.has(item)) add(item.rows, depth + 1);
      }
    };
    add(this.data.top, 0);
    refill(byId("tree"), [...this.lines.values()]);
  }

  line(item, depth) {
    const twist = item.rows.length ? (this.open.has(item) ? "▾" : "▸") : "";
    const summary = item.summary ?? [];
    const method = item.method !== this.parent(item)?.method && item.method;
    const isQuiet = !item.id || item.status === "unchanged" || item.metaOnly;
    const click = (event) => {
      if (item.id && opensElsewhere(event)) return;
      event.preventDefault();
      if (item.id && item !== this.current && !event.target.matches(".twist")) this.onChoose(item);
      else this.toggle(item);
    };
    return html(
      item.id ? "a" : "div",
      {
        ...(item.id && { href: `#step-${item.id}`, tabindex: -1 }),
        class: "row",
        role: "treeitem",
        style: `padding-left: ${8 + depth * 12}px`,
        title: `${item.label}  ${summary.map(([text]) => text).join("")}`,
        "aria-level": depth + 1,
        "aria-selected": item === this.current,
        click,
      },
      html("span", { class: "twist" }, twist),
      html("span", { class: item.role ?? "muted" }, item.glyph ?? "┄"),
      html("span", { class: isQuiet ? "label muted" : "label" }, item.label),
      method && html("span", { class: "method" }, method),
      html("span", { class: "summary" }, coloured(summary)),
    );
  }
}
