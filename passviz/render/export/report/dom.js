// Helpers that build DOM elements. Strings become text nodes, so they are never parsed as markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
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

// Returns a line that responds to a click or Enter. Unlike a button, it has selectable text.
function entry(choose, ...children) {
  const click = () => getSelection().isCollapsed && choose();
  const keydown = (event) => event.key === "Enter" && choose();
  return html("div", { class: "entry", role: "link", tabindex: 0, click, keydown }, ...children);
}

function factList(facts) {
  const pair = ([name, fact]) => [
    html("dt", {}, name),
    html("dd", { class: typeof fact === "string" && fact.length > 120 ? "long" : "" }, fact),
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
