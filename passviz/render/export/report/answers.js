// Draws the findings, the cause of a failure, and each tool's section.

const FOLDED_KIND = "false-modified"; // collapsed, as most passes that retrace have one

function drawFindings({ findings, notes, unchecked }, to) {
  const line = ({ severity, kind, culprit, pattern, method, message, link }) => {
    const who = [culprit, pattern && `(${pattern})`, method && `in ${method}`].filter(Boolean).join(" ");
    const words = [coloured([[`${severity} ${kind} `, severity], [who, "title"]]), html("div", {}, message)];
    return link ? entry(to(link), words) : html("p", {}, words);
  };
  const remark = (text) => html("p", { class: "muted" }, text);
  const folded = findings.filter(({ kind }) => kind === FOLDED_KIND);
  const foldedTitle = `note ${FOLDED_KIND}: ${folded.length} reported a change but made none`;
  const title = `Findings (${findings.length})${unchecked.length ? " · some parts were not checked" : ""}`;
  byId("findings").open = findings.some(({ severity }) => severity !== "note");
  refill(
    byId("findings"),
    html("summary", { class: findings[0]?.severity ?? "muted" }, title),
    findings.filter(({ kind }) => kind !== FOLDED_KIND).map(line),
    folded.length > 0 && html("details", {}, html("summary", { class: "note" }, foldedTitle), folded.map(line)),
    notes.map(remark),
    unchecked.map((gap) => remark(`Not checked: ${gap}.`)),
  );
}

// Names the pass that caused a crash, which is often not the pass that raised.
function drawBlame({ findings }, step, to) {
  const crash = findings.find(({ failedSteps }) => failedSteps.includes(step.id));
  byId("blame").hidden = !crash;
  if (!crash) return refill(byId("blame"));
  const { culprit, link, message } = crash;
  const verdict = culprit && link
    ? entry(to(link), html("strong", {}, `At fault: ${culprit}`), ` (step ${link.step})`)
    : html("strong", {}, "The trace does not show which pass is at fault.");
  refill(byId("blame"), verdict, html("div", { class: "text" }, message.split("\n").slice(0, 2).join("\n")));
}

// The tab bar, and the tools' sections that it shows in place of the graph.
class SectionTabs {
  constructor(sections, to, onChoose) {
    this.tabs = new Map();
    this.pages = new Map(sections.map((section) => [section.name, this.page(section, to)]));
    for (const { name, title } of sections.length ? [{ name: null, title: "Graph" }, ...sections] : []) {
      this.tabs.set(name, html("button", { click: () => onChoose(name) }, title));
    }
    refill(byId("tabs"), [...this.tabs.values()]);
    refill(byId("sections"), [...this.pages.values()]);
  }

  // Sections are hidden with `visibility`, which keeps their scroll position and the canvas size.
  show(shown) {
    for (const [name, tab] of this.tabs) tab.setAttribute("aria-pressed", name === shown);
    for (const [name, page] of this.pages) page.classList.toggle("shown", name === shown);
    document.body.classList.toggle("in-section", shown !== null);
    // The browser scrolls the focused element when an arrow or a page key is pressed.
    if (shown !== this.shown) this.pages.get(shown)?.focus({ preventScroll: true });
    this.shown = shown;
  }

  after(name) {
    const names = [null, ...this.pages.keys()];
    return names[(names.indexOf(name) + 1) % names.length];
  }

  page({ name, rows, needsRerun, svg: markup }, to) {
    const lines = [];
    const pictures = this.pictures(markup, to); // each replaces one text diagram
    rows.forEach(({ parts, link, drawing }, index) => {
      if (!(drawing && markup)) {
        lines.push(link ? entry(to(link), coloured(parts)) : html("p", {}, coloured(parts)));
      } else if (!rows[index - 1]?.drawing) {
        lines.push(pictures.shift());
      }
    });
    const advice = "This trace lacks the data for this section. Record it with: " +
      `passviz export MODEL -o report.html --section ${name}`;
    const rerun = needsRerun && html("p", { class: "rerun warning" }, advice);
    return html("section", { id: `section-${name}`, tabindex: 0 }, lines, pictures, rerun);
  }

  pictures(markup, to) {
    const click = ({ target }) => {
      const { step, graph, node } = target.closest("[data-step], [data-node]")?.dataset ?? {};
      if (step || node) to({ step: Number(step), graph: Number(graph), node: Number(node) || null }).choose();
    };
    const holder = html("div", {});
    holder.innerHTML = markup; // safe, because the tool has escaped all user text
    return [...holder.children].map((picture) => html("figure", { click }, picture));
  }
}
