// Tables. A long one shows its first rows, says how many there are, and offers more.
import { matchesSearch, searchText } from "./address.js";
import { el, faint, linkButton } from "./dom.js";
import { percent } from "./format.js";
import { get } from "./poll.js";

const FIRST_ROWS = 20;
const MOST_ROWS = 10_000; // that a route gives
const rowLimits = new Map();

export const rowLimit = (name) => rowLimits.get(name) ?? FIRST_ROWS;

export function table(headings, rows) {
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  const body = rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

// `total` counts the items that the server has, where it sent only the first.
export function longTable({ name, headings, items, toRow, total = items.length, whenEmpty, redraw }) {
  if (!items.length) return faint(searchText() ? "Nothing matches the search." : whenEmpty);
  const rows = items.slice(0, rowLimit(name)).map(toRow);
  if (total <= rows.length) return table(headings, rows);

  function showMore() {
    rowLimits.set(name, Math.min(rowLimit(name) * 5, MOST_ROWS));
    redraw();
  }
  const offer = rowLimit(name) < MOST_ROWS ? linkButton("Show more", "more", showMore) : "Search for the others.";
  return [table(headings, rows), faint(`Showing ${rows.length.toLocaleString("en")} of ${total.toLocaleString("en")}. `, offer)];
}

export async function getVariability() {
  let page = await get("v1/variability");
  const { groups, warnings } = page;
  while (page.next) {
    page = await get("v1/variability", { after: page.next });
    groups.push(...page.groups);
  }
  groups.sort((a, b) => b.split_ratio - a.split_ratio || b.variability - a.variability);
  return { groups, warnings };
}

export function variabilityTable(groups, redraw) {
  const label = (group) => [group.namespace, group.workload, group.container].filter(Boolean).join("/") || "unnamed";
  return longTable({
    name: "variability",
    headings: ["Workload", "CPUs", "Placed", "Variability", "Split", "Worst shape"],
    items: groups.filter((group) => matchesSearch(label(group))),
    toRow: (group) => [
      label(group),
      group.size,
      group.placements,
      group.variability?.toFixed(2) ?? el("span", { class: "faint nowrap" }, "too few runs"),
      percent(group.split_ratio),
      group.worst.score.shape,
    ],
    whenEmpty: "No placement is recorded yet.",
    redraw,
  });
}
