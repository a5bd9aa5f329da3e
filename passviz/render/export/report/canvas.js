// Draws the geometry that export/shapes.py describes, and pans and zooms it.

const ZOOM = { least: 0.02, legible: 0.85, usual: 1.2, most: 4 };

const isCropped = ([source, target]) => source === null || target === null;

class Canvas {
  constructor(metrics, onPick) {
    [this.boxWidth, this.padding, this.lineHeight, this.arrow] = metrics;
    this.element = byId("canvas");
    this.onPick = onPick;
    this.places = new Map();
    this.view = { x: 0, y: 0, scale: ZOOM.usual };
    this.listen();
  }

  // `side` is "change", "before" or "after". All three have the same positions.
  draw(drawing, side, picked) {
    const { boxes = [], wires = [], frames = [] } = drawing ?? {};
    const absent = { before: "added", after: "removed" }[side];
    this.drawing = drawing;
    this.places = new Map(boxes.map(([node, x, y, height]) => [node, { x, y, height }]));
    const gone = new Set(boxes.filter((box) => box[4] === absent).map(([node]) => node));
    const stays = ([source, target, mark]) => mark !== absent && !gone.has(source) && !gone.has(target);
    refill(
      byId("world"),
      frames.map((frame) => this.frame(frame)),
      wires.filter(stays).map((wire) => this.wire(wire)),
      boxes.filter(([node]) => !gone.has(node)).map((box) => this.box(box, side, picked)),
    );
  }

  box([node, x, y, height, mark, failed, isOp, lines, linesBefore], side, picked) {
    const colour = failed ? "error" : mark;
    const classes = ["box", colour && `marked ${colour}`, isOp && "op", node === picked && "picked"];
    const shown = side === "before" && linesBefore.length ? linesBefore : lines;
    const baseline = (row) => y + this.padding + (row + 0.75) * this.lineHeight;
    return svg(
      "g",
      { class: classes.filter(Boolean).join(" "), "data-node": node },
      svg("rect", { x, y, width: this.boxWidth, height, rx: 9 }),
      shown.map(([text, role], row) =>
        svg("text", { x: x + this.padding + 1, y: baseline(row), class: role }, text)),
    );
  }

  wire([source, target, mark, label, [start, ...curves]]) {
    const [x, y] = curves.at(-1);
    const cropped = isCropped([source, target]) ? "cropped" : "";
    return svg(
      "g",
      { class: `wire ${mark ?? "plain"} ${cropped}` },
      svg("path", { class: "path", d: `M${start} C${curves.join(" ")}` }),
      svg("path", { class: "arrow", d: `M${x - 2.6},${y} h5.2 l-2.6,${this.arrow} z` }),
      label && svg("text", { x: x + 5, y: y + 3 }, label),
    );
  }

  frame([kind, label, x, y, width, height]) {
    return svg(
      "g",
      { class: `frame ${kind}` },
      svg("rect", { x, y, width, height, rx: 10 }),
      svg("text", { x: x + 8, y: y + 13 }, label),
    );
  }

  get size() {
    return this.element.getBoundingClientRect();
  }

  move(view) {
    const { x, y, scale } = Object.assign(this.view, view);
    byId("world").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  zoom(factor, atX = this.size.width / 2, atY = this.size.height / 2) {
    const scale = Math.min(ZOOM.most, Math.max(ZOOM.least, this.view.scale * factor));
    const ratio = scale / this.view.scale;
    this.move({ scale, x: atX - (atX - this.view.x) * ratio, y: atY - (atY - this.view.y) * ratio });
  }

  fit(least = ZOOM.least) {
    if (!this.drawing?.width) return;
    const { width, height } = this.size;
    const whole = Math.min(ZOOM.usual, width / this.drawing.width, height / this.drawing.height);
    const scale = Math.max(least, whole);
    this.move({ scale, x: Math.max(0, (width - this.drawing.width * scale) / 2), y: 0 });
  }

  // Moves only if the node is out of sight.
  reveal(node) {
    const place = this.places.get(node);
    if (!place) return;
    const { width, height } = this.size;
    const { x, y, scale } = this.view;
    const [left, top] = [x + place.x * scale, y + place.y * scale];
    const [across, down] = [this.boxWidth * scale, place.height * scale];
    if (left < 0 || left + across > width) this.move({ x: x - left + (width - across) / 2 });
    if (top < 0 || top + down > height) this.move({ y: y - top + (height - down) / 3 });
  }

  listen() {
    let drag = null;
    this.element.addEventListener("pointerdown", (event) => {
      drag = { x: event.clientX, y: event.clientY, from: { ...this.view }, moved: false };
    });
    addEventListener("pointermove", (event) => {
      if (!drag || !event.buttons) return;
      const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
      drag.moved ||= Math.hypot(dx, dy) > 3;
      if (drag.moved) this.move({ x: drag.from.x + dx, y: drag.from.y + dy });
    });
    addEventListener("pointerup", (event) => {
      const box = event.target.closest?.(".box");
      if (drag && !drag.moved) this.onPick(box ? Number(box.dataset.node) : null);
      drag = null;
    });
    const onWheel = (event) => {
      event.preventDefault();
      const { left, top } = this.size;
      // A pinch arrives as a wheel with Ctrl held.
      if (event.ctrlKey || event.metaKey) {
        const notch = Math.max(-30, Math.min(30, event.deltaY));
        this.zoom(Math.exp(-notch / 150), event.clientX - left, event.clientY - top);
      } else {
        this.move({ x: this.view.x - event.deltaX, y: this.view.y - event.deltaY });
      }
    };
    this.element.addEventListener("wheel", onWheel, { passive: false });
  }
}
