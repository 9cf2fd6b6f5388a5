import { cpuList, el, every, facts, faint, figures, fill, get, percent, span, table, variabilityTable } from "./common.js";

let cluster, selected, explained;

function showNode(name) {
  [selected, explained] = [name, null];
  draw();
}

async function explain(pod) {
  selected = null;
  explained = await get(`v1/explain/${pod.split("/").map(encodeURIComponent).join("/")}`).catch((error) => ({ pod, nodes: [], notes: [error.message] }));
  draw();
}

function tile(node) {
  const level = node.free?.l3?.fragmentation;
  const lines = node.free
    ? [`${cpuList(node.free.cpus).length} free, fits ${node.largest_aligned}`, `frag ${level?.toFixed(2) ?? "?"}, ${node.split_pods} split`]
    : ["unpredictable", "\u00a0"];
  const properties = { class: node.free ? "tile" : "tile unknown", title: node.name, "aria-pressed": node.name === selected };
  const behaviour = { "data-key": node.name, style: { "--level": level ?? 0 }, onclick: () => showNode(node.name) };
  return el("button", { ...properties, ...behaviour }, el("b", {}, node.name), lines.map((line) => el("span", {}, line)));
}

function nodeDetail(node) {
  return [
    el("h2", {}, node.name),
    node.why_unpredictable && el("p", { class: "bad" }, `Cannot be predicted: ${node.why_unpredictable}.`),
    node.approximate.map((reason) => faint(`Approximate: ${reason}.`)),
    facts([
      ["Free CPUs", node.free ? node.free.cpus || "none" : "?"],
      ["Their shape", node.free?.shape ?? "?"],
      ["Largest aligned pod", node.largest_aligned ?? "?"],
      ["Pinned pods", `${node.pinned_pods ?? "?"}, of which ${node.split_pods ?? "?"} split and ${node.in_flight} in flight`],
      ["Mean use", node.usage ? `${node.usage.cpus} CPUs` : "?"],
      ["Data age", node.age_seconds == null ? "?" : `${Math.round(node.age_seconds)} s`],
    ]),
  ];
}

function explanation({ pod, nodes, notes }) {
  const rows = nodes.slice(0, 10).map((v) => [v.node, v.refused ?? v.placement?.cpus ?? v.detail, span(v.placement?.l3), span(v.placement?.numa)]);
  return [el("h2", {}, pod), notes.map((note) => el("p", {}, note)), table(["Node", "Would get", "L3", "NUMA"], rows, "No node has room.")];
}

function draw() {
  const { nodes, predictions } = cluster;
  const sum = (key) => (nodes.some((node) => node[key] != null) ? nodes.reduce((total, node) => total + node[key], 0) : null);
  const checked = predictions.exact + predictions.wrong;
  fill("figures", figures([
    ["nodes predictable", `${nodes.filter((node) => node.free).length} of ${nodes.length}`],
    ["pinned pods", sum("pinned_pods")],
    ["split", sum("split_pods")],
    ["waiting", cluster.waiting],
    [`exact, of ${checked} predictions`, checked ? percent(predictions.exact / checked, 1) : null],
  ]));
  fill("nodes", nodes.map(tile));
  const rows = cluster.worst_pods.map(({ pod, node, placement }) => [
    el("button", { class: "link", "data-key": pod, onclick: () => explain(pod) }, pod), node, placement.cpus, span(placement.l3), span(placement.numa),
  ]);
  fill("worst", table(["Pod", "Node", "CPUs", "L3", "NUMA"], rows, "No pod is known to be split."));
  const node = nodes.find((node) => node.name === selected);
  fill("detail", node ? nodeDetail(node) : explained ? explanation(explained) : faint("Select a node or a pod."));
}

every(5, async () => {
  cluster = await get("v1/cluster?brief=true");
  draw();
  return cluster.warnings;
});

every(60, async () => {
  const { groups, warnings } = await get("v1/variability");
  fill("variability", variabilityTable(groups));
  return warnings;
});
