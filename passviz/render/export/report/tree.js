// The step tree. A row is a step's id, or a fold of neighbours that did nothing.

class Tree {
  constructor(data, onChoose) {
    this.data = data;
    this.onChoose = onChoose;
    this.open = new Set(data.steps.filter((step) => step.kind === "stage"));
    this.visible = [];
  }

  // Opens all that hides the step.
  reveal(step) {
    for (let inner = step; inner; inner = this.parent(inner)) {
      const rows = this.parent(inner)?.rows ?? this.data.top;
      this.open.add(this.parent(inner)).add(rows.find((row) => row.rows?.includes(inner.id)));
    }
    this.current = step;
    this.draw();
    byId("tree").querySelector('[aria-selected="true"]').scrollIntoView({ block: "nearest" });
  }

  parent(step) {
    return this.data.steps[step.parent - 1];
  }

  neighbour(direction) {
    return this.visible[this.visible.indexOf(this.current) + direction];
  }

  toggle(item) {
    if (!this.open.delete(item)) this.open.add(item);
    this.draw();
  }

  draw() {
    const lines = [];
    this.visible = [];
    const add = (rows, depth) => {
      for (const row of rows) {
        const item = this.data.steps[row - 1] ?? row;
        if (item.id) this.visible.push(item);
        lines.push(this.line(item, depth));
        if (this.open.has(item)) add(item.rows, depth + 1);
      }
    };
    add(this.data.top, 0);
    refill(byId("tree"), lines);
  }

  line(item, depth) {
    const twist = item.rows.length ? (this.open.has(item) ? "▾" : "▸") : "";
    const summary = item.summary ?? [];
    const click = (event) =>
      item.id && item !== this.current && !event.target.matches(".twist")
        ? this.onChoose(item)
        : this.toggle(item);
    return html(
      "div",
      {
        class: "row",
        role: "treeitem",
        style: `padding-left: ${8 + depth * 12}px`,
        title: `${item.label}  ${summary.map(([text]) => text).join("")}`,
        "aria-level": depth + 1,
        "aria-selected": item === this.current,
        click,
      },
      html("span", { class: "twist" }, twist),
      html("span", { class: item.status ?? "muted" }, item.glyph ?? "┄"),
      html("span", { class: item.id && item.status !== "unchanged" ? "label" : "label muted" }, item.label),
      html("span", { class: "summary" }, coloured(summary)),
    );
  }
}
