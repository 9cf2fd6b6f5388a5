// Building and updating the page. Every string goes in as a text node, never as markup.

export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "onclick") element.onclick = value;
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const faint = (...text) => el("p", { class: "faint" }, text);

export function facts(pairs) {
  return el("dl", {}, pairs.filter(Boolean).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

export function figures(entries) {
  return entries.filter(Boolean).map(([name, value, kind = ""]) => el("div", { class: kind }, el("b", {}, value ?? "?"), name));
}

// `key` names the button across redraws, so that it keeps the keyboard's focus.
export function linkButton(text, key, onclick) {
  return el("button", { class: "link", "data-key": key, onclick }, text);
}

// Elements are changed in place. Replacing them would lose the reader's scroll position and selection.
export function fill(id, ...children) {
  const target = document.getElementById(id);
  const focusedKey = target.contains(document.activeElement) && document.activeElement.dataset.key;
  updateChildren(target, el("div", {}, children));
  if (focusedKey && document.activeElement.dataset.key !== focusedKey) {
    target.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
  }
}

function updateChildren(shown, wanted) {
  const wantedChildren = [...wanted.childNodes];
  wantedChildren.forEach((wantedChild, index) => {
    const shownChild = shown.childNodes[index];
    if (!shownChild) shown.append(wantedChild);
    else if (shownChild.nodeName !== wantedChild.nodeName) shownChild.replaceWith(wantedChild);
    else if (shownChild.nodeType === Node.ELEMENT_NODE) updateElement(shownChild, wantedChild);
    else if (shownChild.data !== wantedChild.data) shownChild.data = wantedChild.data;
  });
  while (shown.childNodes.length > wantedChildren.length) shown.lastChild.remove();
}

function updateElement(shown, wanted) {
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) === value) continue;
    if (name === "style") shown.style.cssText = value; // the content security policy forbids the attribute
    else shown.setAttribute(name, value);
  }
  shown.onclick = wanted.onclick;
  updateChildren(shown, wanted);
}
