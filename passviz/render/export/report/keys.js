// The key bindings, the footer and the help are all built from this table of actions.

const PAN = 0.2; // the fraction of the pane that one key press pans by

const ACTIONS = [
  { keys: ["n"], name: "next change", footer: true, run: (app) => app.toChange(1) },
  { keys: ["p", "N"], name: "previous change", footer: true, run: (app) => app.toChange(-1) },
  { keys: ["a"], name: "stop at, or skip, metadata-only steps", run: (app) => app.toggleMetaOnly() },
  { keys: ["s", "→"], name: "into", footer: true, run: (app) => app.toStep(app.tree.inner()) },
  { keys: ["f", "←"], name: "out", footer: true, run: (app) => app.toStep(app.tree.leave()) },
  { keys: ["j", "↓"], name: "next step", run: (app) => app.toStep(app.tree.neighbour(1)) },
  { keys: ["k", "↑"], name: "previous step", run: (app) => app.toStep(app.tree.neighbour(-1)) },
  { keys: ["b"], name: "before/after", footer: true, run: (app) => app.flip() },
  { keys: ["z"], name: "open or fold a large match", run: (app) => app.toggleFold() },
  { keys: ["]"], name: "next changed node", footer: true, run: (app) => app.toNode(1) },
  { keys: ["["], name: "previous changed node", run: (app) => app.toNode(-1) },
  { keys: ["g"], name: "next graph of this step", run: (app) => app.nextGraph() },
  { keys: ["Shift+←", "H"], name: "pan left", run: (app) => app.canvas.pan(-PAN, 0) },
  { keys: ["Shift+→", "L"], name: "pan right", run: (app) => app.canvas.pan(PAN, 0) },
  { keys: ["Shift+↑", "K"], name: "pan up", run: (app) => app.canvas.pan(0, -PAN) },
  { keys: ["Shift+↓", "J"], name: "pan down", run: (app) => app.canvas.pan(0, PAN) },
  { keys: ["PageUp"], name: "pan up a page", run: (app) => app.canvas.pan(0, PAN - 1) },
  { keys: ["PageDown"], name: "pan down a page", run: (app) => app.canvas.pan(0, 1 - PAN) },
  { keys: ["+", "="], name: "zoom in", footer: true, run: (app) => app.canvas.zoom(1.25) },
  { keys: ["-"], name: "zoom out", footer: true, run: (app) => app.canvas.zoom(0.8) },
  { keys: ["0"], name: "fit", footer: true, run: (app) => app.canvas.fit(ZOOM.least) },
  { keys: ["o"], name: "zoom back to the change", run: (app) => app.canvas.fit() },
  { keys: ["t"], name: "next tab", inSections: true, run: (app) => app.nextSection() },
  { keys: ["/"], name: "search", footer: true, inSections: true, run: () => byId("search").select() },
  { keys: ["Escape"], name: "leave the search, tab or node", inSections: true, run: (app) => app.escape() },
  { keys: ["?"], name: "help", footer: true, inSections: true, run: () => byId("help").showModal() },
];
const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

function bindKeys(app) {
  addEventListener("keydown", (event) => {
    const arrow = ARROWS[event.key];
    const key = arrow ? `${event.shiftKey ? "Shift+" : ""}${arrow}` : event.key;
    const action = ACTIONS.find(({ keys }) => keys.includes(key));
    const typing = event.target.matches?.("input, select") || byId("help").open;
    const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    app.keyIsHeld = event.repeat;
    // In a section or a long text, leave the arrow and page keys to the browser for scrolling.
    const scrolls = event.target.matches?.(".long") && /^(Arrow|Page)/.test(event.key);
    if (!action || typing || shortcut || scrolls || (app.place.section && !action.inSections)) return;
    event.preventDefault();
    action.run(app);
  });
  const onRelease = () => {
    if (!app.keyIsHeld) return;
    app.keyIsHeld = false;
    app.remember(false);
  };
  addEventListener("keyup", onRelease);
  addEventListener("blur", onRelease);
  const button = ({ keys, name, run, inSections }) =>
    html("button", { class: inSections ? "" : "for-graph", click: () => run(app) }, html("kbd", {}, keys[0]), ` ${name}`);
  refill(byId("keys"), ACTIONS.filter(({ footer }) => footer).map(button));
  const keys = ACTIONS.map(({ keys, name }) => [keys.join("  "), name]);
  refill(byId("help"), factList([...keys, ["drag, wheel", "pan"], ["pinch, Ctrl+wheel", "zoom"]]));
  byId("help").addEventListener("click", () => byId("help").close());
}
