// The side panel, with the chosen node, the step and its changes; and the findings.

const CHANGES_LISTED = 200;

function factList(facts) {
  const stated = facts.filter(([, fact]) => fact);
  const pair = ([name, fact]) => [
    html("dt", {}, name),
    html("dd", { class: fact.length > 120 ? "long" : "" }, fact),
  ];
  return html("dl", {}, stated.map(pair));
}

function nodeSection(node, change) {
  const basics = [["op", node.op], ["value", node.value], ["module", node.module]];
  return html(
    "section",
    { id: "node" },
    html("h3", {}, node.name, html("span", { class: change?.[0] ?? "" }, change && `  ${change[0]}`)),
    change?.[2]?.map((line) => html("p", { class: "changed" }, line)),
    factList([...basics, ...node.facts, ["id", `${node.id}`]]),
  );
}

function changesSection(data, changes, onPick, most = CHANGES_LISTED) {
  const line = ([mark, place, details]) => {
    const node = data.nodes[place];
    return entry(
      () => onPick(node.id),
      coloured([[`${data.glyphs[mark]}\u00a0${node.name} `, mark], [node.value, "shape"]]),
      html("small", {}, details?.join("\n") ?? node.op),
    );
  };
  const showAll = () => section.replaceWith(changesSection(data, changes, onPick, Infinity));
  const section = html(
    "section",
    { id: "changes" },
    html("h3", {}, `Changes (${count(changes.length)})`),
    changes.slice(0, most).map(line),
    changes.length > most && entry(showAll, `… and ${count(changes.length - most)} more`),
  );
  return section;
}

function drawFindings(data, onChoose) {
  const line = ({ severity, kind, message, step, node }) =>
    entry(
      () => step && onChoose(data.steps[step - 1], { node }),
      coloured([[`${severity} ${kind} `, severity]]),
      message,
    );
  const remark = (text) => html("p", { class: "muted" }, text);
  byId("findings").open = data.findings.some(({ severity }) => severity !== "note");
  refill(
    byId("findings"),
    html("summary", { class: data.findings[0]?.severity ?? "muted" }, `Findings (${data.findings.length})`),
    data.findings.map(line),
    data.notes.map(remark),
    data.unchecked.map((gap) => remark(`Not checked: ${gap}.`)),
  );
}
