// Helpers that build DOM elements. Strings become text nodes, so they are never parsed as markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("canvas").namespaceURI, tag), attributes, children);

function refill(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

const coloured = (parts) => parts.map(([text, role]) => html("span", { class: role }, text));

// Lets a line break after each comma of a shape, so that it need not break inside a number.
const breakable = (text) =>
  text.split(/(?<=\[[^[\]]{0,80},)/).map((part, index) => [index > 0 && html("wbr", {}), part]);

const shapeText = (text) => html("span", { class: "shape" }, breakable(text));

// Returns whether a click asks the browser itself to open a link, as in a new tab.
const opensElsewhere = (event) => event.ctrlKey || event.metaKey || event.shiftKey;

// Returns a line that links to `href`. A plain click calls `choose` instead, and its text is selectable.
function entry({ href, choose }, ...children) {
  const click = (event) => {
    if (opensElsewhere(event)) return;
    event.preventDefault();
    if (getSelection().isCollapsed) choose();
  };
  return html("a", { class: "entry", href, draggable: false, click }, ...children);
}

function factList(facts) {
  const pair = ([name, fact]) => [
    html("dt", {}, name),
    typeof fact !== "string"
      ? html("dd", {}, fact)
      : html("dd", fact.length > 120 ? { class: "long", tabindex: 0 } : {}, breakable(fact)),
  ];
  return html("dl", {}, facts.filter(([, fact]) => fact?.length).map(pair));
}

// Highlights one entry of a list and scrolls it into view.
function highlight(list, element) {
  list.querySelector(".current")?.classList.remove("current");
  element?.classList.add("current");
  element?.scrollIntoView({ block: "nearest" });
}

const count = (number) => number.toLocaleString("en");
