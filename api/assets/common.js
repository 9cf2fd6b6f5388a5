// Every string from a cluster goes into the page as a text node, never as markup.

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

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return faint(whenEmpty);
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  const body = rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

export const faint = (text) => el("p", { class: "faint" }, text);
export const facts = (pairs) => el("dl", {}, pairs.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
export const figures = (pairs) => pairs.map(([name, value]) => el("div", {}, el("b", {}, value ?? "?"), name));
export const percent = (ratio, digits = 0) => (ratio == null ? "?" : `${(100 * ratio).toFixed(digits)}%`);
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });

export function span(level) {
  if (!level) return "?";
  return el("span", { class: level.spanned > level.minimum ? "bad" : "" }, level.spanned > level.minimum ? `${level.spanned} (best ${level.minimum})` : level.spanned);
}

export function verdict(score) {
  if (score.aligned == null) return "?";
  return el("span", { class: score.aligned ? "good" : "bad" }, score.aligned ? "aligned" : "split");
}

export function bytes(count) {
  if (count == null) return "?";
  const power = Math.min(4, Math.floor(Math.log2(count || 1) / 10));
  return `${+(count / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function cpuList(text) {
  return (text ? text.split(",") : []).flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  });
}

export function variabilityTable(groups) {
  const worstFirst = groups.toSorted((a, b) => b.split_ratio - a.split_ratio || b.variability - a.variability);
  const rows = worstFirst.slice(0, 50).map((group) => [
    [group.namespace, group.workload, group.container].filter(Boolean).join("/") || "unnamed",
    group.size, group.placements, group.variability?.toFixed(2) ?? "too few runs",
    percent(group.split_ratio), group.worst.score.shape,
  ]);
  return table(["Workload", "CPUs", "Placed", "Variability", "Split", "Worst shape"], rows, "No placement is recorded yet.");
}

// A redraw must not take the keyboard's place, or a selection, from someone who is reading.
export function fill(id, ...children) {
  const target = document.getElementById(id);
  const fresh = el("div", {}, children);
  if (fresh.innerHTML === target.innerHTML) return;
  const focused = target.contains(document.activeElement) && document.activeElement.dataset.key;
  target.replaceChildren(...fresh.childNodes);
  if (focused) target.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus();
}

export async function get(route) {
  const reply = await fetch(new URL(route, location.origin + location.pathname));
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error ?? reply.status);
  return body;
}

const warnings = new Map();

// `refresh` returns its warnings. A failure is one too, and leaves the last drawing in place.
export async function every(seconds, refresh) {
  if (!document.hidden || !warnings.has(refresh)) {
    warnings.set(refresh, await refresh().catch((error) => [`Not up to date: ${error.message}`]));
    fill("warnings", [...new Set([...warnings.values()].flat())].map((text) => el("p", {}, text)));
  }
  setTimeout(() => every(seconds, refresh), seconds * 1000);
}
