// The panel of details beside the tables. On a narrow screen it slides over them.
import { linkTo, navigate } from "./address.js";
import { el, faint, fill } from "./dom.js";

const NOTHING_SELECTED = { pod: "", node: "" };
let shownLink;

export function showHint(text) {
  document.getElementById("detail").classList.remove("open");
  fill("detail", faint(text));
}

export function showDetails(title, ...content) {
  const panel = document.getElementById("detail");
  const link = linkTo({ search: "" });
  const close = el("button", { class: "plain", "aria-label": "Close", onclick: () => navigate(NOTHING_SELECTED) }, "×");
  panel.classList.add("open");
  fill("detail", el("div", { class: "heading" }, el("h2", {}, title), el("a", { href: link }, "Link"), close), content);
  if (link !== shownLink) panel.scrollTop = 0;
  shownLink = link;
}
