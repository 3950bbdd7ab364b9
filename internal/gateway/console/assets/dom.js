// Whatever comes from the service or the address is put on the page as text, never as markup.

export const $ = (id) => document.getElementById(id);

// The service spells out what cannot be seen. This does the same for what the address holds.
const unseen = /[^\P{C}\n\t\u200c\u200d]|[\u2028\u2029]/gu;
const spell = (text) => String(text).replace(unseen, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

const shapes = new Set(["svg", "line", "rect", "text", "g", "title", "polyline"]);
const isContent = (child) => child !== undefined && child !== null && child !== false && child !== "";
const nodesOf = (children) => children.flat(Infinity).filter(isContent).map((child) => (child instanceof Node ? child : new Text(spell(child))));

// h makes an element from a name with classes, such as "a.button", and its attributes if
// it has any. A `key` says which element it is from one drawing to the next.
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const { key, value, checked, svg, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  const node = svg || shapes.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || undefined;
  node.drawn = { key, value, checked, handlers: {} };
  for (const [attribute, given] of Object.entries(attributes)) {
    if (attribute.startsWith("on")) node[attribute] = node.drawn.handlers[attribute] = given;
    else if (given !== undefined && given !== null && given !== false) node.setAttribute(attribute, given === true ? "" : spell(given));
  }
  node.append(...nodesOf(children));
  setState(node, node.drawn);
  return node;
}

function setState(node, { value, checked }) {
  if (checked !== undefined) node.checked = checked;
  // What is being typed is newer than what was drawn.
  const typing = node === document.activeElement && node.tagName === "INPUT";
  if (value !== undefined && !typing && (node.value !== value || node.tagName === "OPTION")) node.value = value;
}

// draw makes an element's content like the children, and leaves alone what is already so.
// That keeps focus, selection and scrolling through an update.
export function draw(parent, ...children) {
  const identify = (nodes) => {
    const seen = new Map();
    return nodes.map((node) => {
      const name = `${node.nodeName} ${node.drawn?.key ?? ""}`;
      seen.set(name, (seen.get(name) ?? 0) + 1);
      return [`${name} ${seen.get(name)}`, node];
    });
  };
  const old = new Map(identify([...parent.childNodes])), next = new Map(identify(nodesOf(children)));
  for (const [name, node] of old) if (!next.has(name)) node.remove();
  let at = parent.firstChild;
  for (const [name, node] of next) {
    const kept = old.get(name);
    if (kept) update(kept, node);
    if (kept && kept === at) at = at.nextSibling;
    else parent.insertBefore(kept ?? node, at);
  }
}

function update(node, next) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== next.data) node.data = next.data;
    return;
  }
  // Whether a <details> is open is the reader's business.
  for (const name of new Set([...node.getAttributeNames(), ...next.getAttributeNames()])) {
    if (name === "open" || node.getAttribute(name) === next.getAttribute(name)) continue;
    if (next.hasAttribute(name)) node.setAttribute(name, next.getAttribute(name));
    else node.removeAttribute(name);
  }
  for (const name of Object.keys({ ...node.drawn.handlers, ...next.drawn.handlers })) node[name] = next.drawn.handlers[name] ?? null;
  node.drawn = next.drawn;
  draw(node, [...next.childNodes]);
  setState(node, node.drawn);
}

let fading;
export function toast(text, tone = "") {
  draw($("toast"), h("p", { class: tone }, text));
  clearTimeout(fading);
  fading = setTimeout(() => draw($("toast")), tone === "bad" ? 12000 : 4000);
}

// confirm asks before something that cannot be taken back here. Cancel has the focus.
export function confirm(title, verb, ...details) {
  const dialog = $("confirm");
  dialog.returnValue = "";
  dialog.replaceChildren(h("h2", { id: "confirm-title" }, title), h("div.details", details), h("div.actions",
    h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
    h("button.primary", { onclick: () => dialog.close("yes") }, verb)));
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
