// Brings a part's elements in line with new HTML, touching only what differs. So whatever the
// user has opened, typed, focused, selected or scrolled stays as it is.

const toggled = new WeakSet(); // <details> that the user has opened or closed

document.addEventListener("click", ({ target }) => {
  const summary = target.closest("summary");
  if (summary) toggled.add(summary.parentElement);
});

export function morph(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const slots = [...template.content.querySelectorAll("[data-part]")];
  const filled = slots.map(({ id }) => document.getElementById(id)).filter(Boolean);
  morphChildren(element, template.content);
  // What held a slot may have been replaced, and the server will not send the slot's part again.
  for (const slot of filled) if (!slot.isConnected) document.getElementById(slot.id).replaceWith(slot);
}

function morphChildren(parent, model) {
  const wanted = [...model.childNodes];
  const ids = new Set(wanted.map(idOf));
  const named = new Map();
  for (const child of [...parent.children]) {
    // Removing first saves moving the rest, which would cost them their focus and scroll.
    if (idOf(child) && !ids.has(idOf(child))) child.remove();
    else if (idOf(child)) named.set(idOf(child), child);
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const match = idOf(node) ? named.get(idOf(node)) : firstLike(node, next);
    while (match && next && next !== match && !idOf(next)) next = removeAndAdvance(next);
    if (match && match === next) next = next.nextSibling;
    else parent.insertBefore(match ?? node, next);
    if (match) morphNode(match, node);
  }
  while (next) next = removeAndAdvance(next);
}

function morphNode(node, model) {
  if (node.nodeType !== Node.ELEMENT_NODE) return morphText(node, model.data);
  if (model.hasAttribute("data-part")) return; // a slot, which its own part fills
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (value === node.getAttribute(name) || (name === "open" && toggled.has(node))) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const { value, checked } = model;
  morphChildren(node, model);
  if (node.dataset.do === "configure") Object.assign(node, { value, checked }); // the agent's word
}

function morphText(node, text) {
  if (!text.startsWith(node.data)) node.data = text;
  else if (text.length > node.length) node.appendData(text.slice(node.length));
}

// The node to reuse for one without an id: the next, or the next element if it is of its kind.
function firstLike(model, node) {
  if (node?.nodeType === Node.TEXT_NODE && model.nodeType !== Node.TEXT_NODE) node = node.nextElementSibling;
  return node?.nodeName === model.nodeName && !idOf(node) ? node : null;
}

function removeAndAdvance(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function idOf(node) {
  return node.getAttribute?.("id");
}
