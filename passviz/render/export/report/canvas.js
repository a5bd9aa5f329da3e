// Draws the geometry that export/geometry.py describes, and pans and zooms it.

const ZOOM = { least: 0.02, legible: 0.9, usual: 1.2, most: 4 };
const ABSENT = { before: "added", after: "removed" }; // the mark of the nodes that each side hides

const isCropped = ([source, target]) => source === null || target === null;

const boxesOf = (drawing) =>
  (drawing?.boxes ?? []).map(([node, x, y, height, mark, colour, isOp, lines, linesBefore, badge, members]) =>
    ({ node, x, y, height, mark, colour, isOp, lines, linesBefore, badge, members }));

// Returns whether the node has its own box, outside any fold.
const hasBox = (drawing, node) => boxesOf(drawing).some((box) => box.node === node && !box.members.length);

// The pane that shows the drawing.
class Canvas {
  constructor({ metrics, glyphs }, toNode, onUnfold) {
    Object.assign(this, metrics, { glyphs, toNode, onUnfold });
    this.element = byId("canvas");
    this.boxes = [];
    this.view = { x: 0, y: 0, scale: ZOOM.usual };
    this.listen();
  }

  // `side` is "change", "before" or "after". All three have the same positions.
  draw(drawing, side, picked) {
    if (drawing !== this.drawing || side !== this.side) this.redraw(drawing, side);
    this.picked = picked;
    // Steps that change nothing share a drawing, so the links are set on every draw.
    for (const box of this.element.querySelectorAll(".box")) {
      box.setAttribute("href", this.toNode(Number(box.dataset.node)).href);
    }
    this.element.querySelector(".picked")?.classList.remove("picked");
    this.element.querySelector(`.box:not(.fold)[data-node="${picked}"]`)?.classList.add("picked");
  }

  redraw(drawing, side) {
    const { wires = [], frames = [], replacements = [] } = drawing ?? {};
    Object.assign(this, { drawing, side });
    this.boxes = boxesOf(drawing).filter(({ mark }) => mark !== ABSENT[side]);
    const drawn = new Set([null, ...this.boxes.map(({ node }) => node)]);
    const stays = ([source, target, mark]) => mark !== ABSENT[side] && drawn.has(source) && drawn.has(target);
    const sign = ([x, y]) => svg("text", { class: "replaced", x, y }, this.glyphs.replaced);
    refill(
      byId("world"),
      frames.filter((frame) => frame.at(-1).some((node) => drawn.has(node))).map((frame) => this.frame(frame)),
      wires.filter(stays).map((wire) => this.wire(wire)),
      this.boxes.map((box) => this.box(box)),
      side === "change" && replacements.map(sign),
    );
  }

  box({ node, x, y, height, mark, colour, isOp, lines, linesBefore, badge, members }) {
    const isFold = members.length > 0;
    const classes = ["box", colour && `marked ${colour}`, mark === "removed" && "ghost", isOp && "op", isFold && "fold"];
    const shown = this.side === "before" && linesBefore.length ? linesBefore : lines;
    const baseline = (row) => y + this.padding + (row + 0.75) * this.lineHeight;
    const corner = (text, row, role) =>
      svg("text", { x: x + this.boxWidth - this.padding - 1, y: baseline(row), class: `corner ${role}` }, text);
    return svg(
      "a",
      { class: classes.filter(Boolean).join(" "), "data-node": node, tabindex: -1 },
      svg("rect", { x, y, width: this.boxWidth, height, rx: 9 }),
      shown.map(([text, role], row) =>
        svg("text", { x: x + this.padding + 1, y: baseline(row), class: role }, text)),
      badge && corner(badge, 0, "matched"),
      isFold && corner("click to open", lines.length + 0.6, "muted"),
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

  // The box to keep in view: the selected node, else the failure, an added op or any other change.
  get anchor() {
    const first = (test) => this.boxes.find(test);
    return (
      first(({ node }) => node === this.picked) ??
      first(({ colour }) => colour === "error") ??
      first(({ mark, isOp }) => mark === "added" && isOp) ??
      first(({ mark, isOp }) => mark && isOp) ??
      first(({ mark }) => mark) ??
      this.boxes[0]
    );
  }

  move(view) {
    const { x, y, scale } = Object.assign(this.view, view);
    byId("world").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  // Pans by fractions of the pane's width and height.
  pan(across, down) {
    const { width, height } = this.size;
    this.move({ x: this.view.x - across * width, y: this.view.y - down * height });
  }

  zoom(factor, atX = this.size.width / 2, atY = this.size.height / 2) {
    const scale = Math.min(ZOOM.most, Math.max(ZOOM.least, this.view.scale * factor));
    const ratio = scale / this.view.scale;
    this.move({ scale, x: atX - (atX - this.view.x) * ratio, y: atY - (atY - this.view.y) * ratio });
  }

  // Zooms around a finger that rests, as another moves between two places.
  pinch(resting, from, to) {
    const apart = ({ clientX, clientY }) => Math.hypot(clientX - resting.clientX, clientY - resting.clientY) || 1;
    const { left, top } = this.size;
    this.zoom(apart(to) / apart(from), resting.clientX - left, resting.clientY - top);
  }

  // Zooms to fit the drawing, but not below the scale `least`.
  fit(least = ZOOM.legible) {
    if (!this.drawing?.width) return;
    const { width, height } = this.size;
    const whole = Math.min(ZOOM.usual, width / this.drawing.width, height / this.drawing.height);
    const scale = Math.max(least, whole);
    this.move({ scale, x: Math.max(0, (width - this.drawing.width * scale) / 2), y: 0 });
    this.reveal();
  }

  // Pans to the anchor box if it is out of view, without going past the drawing's edges.
  reveal() {
    const box = this.anchor;
    if (!box) return;
    const { width, height } = this.size;
    const { x, y, scale } = this.view;
    const along = (offset, start, length, room, whole) => {
      if (offset + start >= 0 && offset + start + length <= room) return offset;
      if (whole <= room) return (room - whole) / 2;
      return Math.min(0, Math.max(room - whole, (room - length) / 2 - start));
    };
    this.move({
      x: along(x, box.x * scale, this.boxWidth * scale, width, this.drawing.width * scale),
      y: along(y, box.y * scale, box.height * scale, height, this.drawing.height * scale),
    });
  }

  // After switching between before and after, pans only if no changed node is still in view.
  revealIfOutOfView() {
    const { width, height } = this.size;
    const { x, y, scale } = this.view;
    const inSight = (box) => {
      const [left, top] = [x + box.x * scale, y + box.y * scale];
      return left >= 0 && top >= 0 && left + this.boxWidth * scale <= width && top + box.height * scale <= height;
    };
    const marked = this.boxes.filter(({ mark }) => mark);
    if (!(marked.length ? marked : this.boxes).some(inSight)) this.reveal();
  }

  listen() {
    let drag = null;
    const fingers = new Map();
    this.element.addEventListener("dragstart", (event) => event.preventDefault());
    this.element.addEventListener("click", (event) => opensElsewhere(event) || event.preventDefault());
    this.element.addEventListener("pointerdown", (event) => {
      if (event.pointerType === "touch") fingers.set(event.pointerId, event);
      const starts = event.button === 0 && fingers.size < 2 && !opensElsewhere(event);
      drag = starts ? { x: event.clientX, y: event.clientY, from: { ...this.view }, moved: false } : null;
    });
    addEventListener("pointercancel", (event) => fingers.delete(event.pointerId));
    addEventListener("pointermove", (event) => {
      if (fingers.has(event.pointerId)) {
        const other = [...fingers.values()].find(({ pointerId }) => pointerId !== event.pointerId);
        if (other) this.pinch(other, fingers.get(event.pointerId), event);
        fingers.set(event.pointerId, event);
      }
      if (!drag || !event.buttons) return;
      const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
      drag.moved ||= Math.hypot(dx, dy) > 3;
      if (drag.moved) this.move({ x: drag.from.x + dx, y: drag.from.y + dy });
    });
    addEventListener("pointerup", (event) => {
      const [box, clicked] = [event.target.closest?.(".box"), drag && !drag.moved];
      drag = null;
      fingers.delete(event.pointerId);
      if (!clicked) return;
      const node = box ? Number(box.dataset.node) : null;
      if (box?.matches(".fold")) this.onUnfold(node);
      else this.toNode(node).choose();
    });
    const onWheel = (event) => {
      event.preventDefault();
      const { left, top } = this.size;
      // Browsers report a pinch on a trackpad as a wheel event with Ctrl held.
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
