// Builds the pages. Text only ever becomes a text node, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that focus, selections and scrolling outlast a refresh.
// An element that stays keeps its listeners, so those must not depend on what is shown.
export function patch(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((next, place) => {
    const old = parent.childNodes[place];
    if (!old) return parent.append(next);
    if (old.nodeName !== next.nodeName || old.dataset?.key !== next.dataset?.key) return old.replaceWith(next);
    if (old instanceof Text) return old.data === next.data || (old.data = next.data);
    for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    patch(old, [...next.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const badge = (state) => h("span", { class: `badge ${state}` }, state);

export const empty = (title, ...rest) => h("div", { class: "empty" }, h("strong", {}, title), rest);

export const problem = ({ message, help }) =>
  h("div", { class: "problem", role: "alert" }, h("pre", {}, message), help ? h("p", {}, help) : null);

export const field = (label, control, hint) =>
  h("label", { class: "field" }, h("span", {}, label), control, hint ? h("small", {}, hint) : null);

// Each column is a heading, a function that gives its cell, and a class.
export function table(columns, rows, key = () => null) {
  const cell = (row) => ([, of, kind]) => h("td", { class: kind }, of(row));
  const head = h("tr", {}, columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)));
  const body = rows.map((row) => h("tr", { "data-key": key(row) }, columns.map(cell(row))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}
