// The cluster's page.
import { matchesSearch, navigate, onNavigation, searchText, setting } from "./address.js";
import { el, facts, faint, figures, fill, linkButton } from "./dom.js";
import { alignment, counted, cpuList, duration, percent, podLabel, spanned } from "./format.js";
import { assignMarks, badge, machineMap } from "./machine.js";
import { showDetails, showHint } from "./panel.js";
import { get, pathOf, poll } from "./poll.js";
import { getVariability, longTable, rowLimit, table, variabilityTable } from "./tables.js";
import { nextPodText, nodeTiles } from "./tiles.js";

const EXPLAINED_NODES = 10;
const NAMED_NODES = 3;
let cluster, groups;
let fetched = {}; // for the selection: its `route`, and a `reply` or an `error`

const showPod = (label) => navigate({ pod: label, node: "" });
const podButton = (label) => linkButton(label, label, () => showPod(label));
const nodeButton = (name, key) => linkButton(name, `${name} ${key}`, () => navigate({ node: name, pod: "" }));
const sumOf = (nodes, key) => nodes.reduce((total, node) => total + (node[key] ?? 0), 0);

function drawFigures() {
  const { nodes, predictions } = cluster;
  const known = nodes.filter((node) => node.split_pods != null);
  const unknownPods = sumOf(nodes, "unknown_pods");
  const checked = (predictions.exact ?? 0) + (predictions.wrong ?? 0);

  function podCount(name, key, kind) {
    const count = sumOf(nodes, key).toLocaleString("en");
    if (!known.length) return [name, null, "doubtful"];
    return unknownPods ? [name, `≥ ${count}`, `${kind} doubtful`] : [name, count, kind];
  }
  fill("figures", figures([
    ["nodes known", `${known.length.toLocaleString("en")} of ${nodes.length.toLocaleString("en")}`, known.length < nodes.length ? "doubtful" : ""],
    podCount("pinned pods", "pinned_pods", ""),
    podCount("split", "split_pods", sumOf(nodes, "split_pods") ? "alarming" : ""),
    unknownPods > 0 && ["pods unknown", unknownPods.toLocaleString("en"), "doubtful"],
    ["waiting", cluster.waiting, cluster.waiting ? "alarming" : ""],
    checked > 0 && [`exact, of ${counted(checked, "prediction")}`, percent(predictions.exact / checked, 1)],
  ]));
}

function drawNodes() {
  const nodes = cluster.nodes.filter((node) => matchesSearch(node.name));
  const { legend, tiles } = nodeTiles(nodes, cluster.next_pod_cpus);
  const caption = cluster.next_pod_cpus ? `by what a pod of ${counted(cluster.next_pod_cpus, "CPU")} would get` : "by their pinned pods";
  fill("nodes-caption", searchText() ? `${nodes.length} of ${cluster.nodes.length}, ${caption}` : caption);
  fill("legend", legend);
  fill("nodes", tiles);
}

// A table that is left out, heading and all, while it has no rows.
function optionalTable(id, title, options) {
  const section = el("section", {}, longTable({ name: id, redraw: draw, ...options }));
  fill(id, options.items.length > 0 && [el("h2", {}, title), section]);
}

function drawTables() {
  optionalTable("waiting", "Waiting pods", {
    headings: ["Pod", "CPUs", "For", "Why"],
    items: cluster.waiting_pods.filter(({ pod }) => matchesSearch(pod)),
    toRow: ({ pod, cpus, since, reason }) => [podButton(pod), cpus || "shared", duration(cluster.time - since), reason],
  });
  optionalTable("gangs", "Waiting gangs", {
    headings: ["Gang", "Members", "Placed", "For", "Why"],
    items: cluster.gangs.filter((gang) => matchesSearch(podLabel(gang))),
    toRow: (gang) => [podLabel(gang), `${gang.members} of ${gang.size}`, gang.bound + gang.reserved, duration(gang.waiting_seconds), gang.message],
  });
  fill("worst", longTable({
    name: "worst",
    headings: ["Pod", "Node", "CPUs", "L3", "NUMA"],
    items: cluster.worst_pods,
    total: cluster.worst_pods_total,
    toRow: ({ pod, node, placement }) => [podButton(pod), nodeButton(node, pod), cpuList(placement.cpus), spanned(placement.l3), spanned(placement.numa)],
    whenEmpty: "No pod is known to be split.",
    redraw: refreshCluster,
  }));
}

function nodePicture(picture) {
  assignMarks(picture.pods);
  const toRow = (pod) => [badge(pod), podButton(podLabel(pod)), cpuList(pod.placement.cpus), alignment(pod.placement)];
  return [
    machineMap(picture, null, (pod) => showPod(podLabel(pod))),
    picture.pods.length > 0 && table(["", "Pod", "CPUs", "Fit"], picture.pods.map(toRow)),
  ];
}

function nodeDetails(node, picture) {
  return [
    node.why_unpredictable && el("p", { class: "bad" }, `Cannot be predicted: ${node.why_unpredictable}.`),
    node.approximate.map((reason) => faint(`Approximate: ${reason}.`)),
    facts([
      ["Free CPUs", node.free ? node.free.cpus || "none" : "?"],
      node.free?.l3 && ["Their L3 fragmentation", node.free.l3.fragmentation.toFixed(2)],
      ["Largest aligned pod", node.unschedulable ? `none: ${node.unschedulable}` : (node.largest_aligned ?? "?")],
      node.next_pod && [`A pod of ${counted(cluster.next_pod_cpus, "CPU")}`, nextPodText(node.next_pod)],
      node.in_flight > 0 && ["Pods about to start", node.in_flight],
      node.unknown_pods > 0 && ["Pods with unknown CPUs", node.unknown_pods],
      node.usage && ["Mean use", `${node.usage.cpus.toFixed(1)} CPUs`],
      ["Its agent last replied", node.age_seconds == null ? "never" : `${duration(node.age_seconds)} ago`],
    ]),
    picture && nodePicture(picture),
  ];
}

function explanation({ pod, node, placement, nodes, notes }) {
  const waiting = cluster.waiting_pods.find((each) => each.pod === pod);
  const toRow = (verdict) => [
    nodeButton(verdict.node, "verdict"),
    verdict.refused ?? verdict.placement?.cpus ?? verdict.detail,
    verdict.placement ? spanned(verdict.placement.l3) : "",
    verdict.placement ? spanned(verdict.placement.numa) : "",
  ];
  return [
    waiting && el("p", {}, waiting.reason),
    node && el("p", {}, "It is on ", nodeButton(node, "own"), placement && [`, with CPUs ${placement.cpus}, `, alignment(placement)], "."),
    notes.map((note) => el("p", {}, note)),
    nodes.length > 0 && table(["Node", "Would get", "L3", "NUMA"], nodes.slice(0, EXPLAINED_NODES).map(toRow)),
    nodes.length > EXPLAINED_NODES && faint(`These are the best ${EXPLAINED_NODES} nodes. numafit explain lists more.`),
  ];
}

function selectedRoute() {
  if (setting("pod")) return `v1/explain/${pathOf(setting("pod"))}`;
  return setting("node") && `v1/nodes/${encodeURIComponent(setting("node"))}`;
}

function drawDetails() {
  const { reply, error } = fetched.route === selectedRoute() ? fetched : {};
  const node = cluster.nodes.find(({ name }) => name === setting("node"));
  if (setting("pod")) showDetails(setting("pod"), reply ? explanation(reply) : faint(error ?? "Loading…"));
  else if (setting("node")) showDetails(setting("node"), node ? nodeDetails(node, reply) : faint("The cluster has no such node."));
  else showHint("Select a node to see its CPUs and pods, or a pod to see what each node would give it.");
}

function draw() {
  if (groups) fill("variability", variabilityTable(groups, draw));
  if (!cluster) return;
  drawFigures();
  drawNodes();
  drawTables();
  drawDetails();
}

function clusterWarnings() {
  const unknown = cluster.nodes.filter((node) => node.split_pods == null).map((node) => node.name);
  const others = unknown.length > NAMED_NODES ? ` and ${unknown.length - NAMED_NODES} more` : "";
  const { unattended, steering } = cluster;
  return [
    ...cluster.warnings,
    unknown.length > 0 && `The figures leave out ${counted(unknown.length, "node")} without current data: ${unknown.slice(0, NAMED_NODES).join(", ")}${others}.`,
    unattended > 0 && `numafit's kube-scheduler seems to be down, with ${counted(unattended, "pod")} waiting for it.`,
    steering?.problem && `Pods are not being steered: ${steering.problem}`,
  ].filter(Boolean);
}

const refreshCluster = poll(async () => {
  const cpus = document.querySelector("[name=cpus]").validity.valid && setting("cpus");
  const query = { brief: true, cpus, tolerate: setting("tolerate"), search: searchText(), worst: rowLimit("worst") };
  cluster = await get("v1/cluster", query);
  draw();
  return clusterWarnings();
}, { seconds: 5, patience: 10 });

const refreshDetails = poll(async () => {
  const route = selectedRoute();
  const outcome = route && (await get(route).then((reply) => ({ reply }), (error) => ({ error: error.message })));
  fetched = { route, ...outcome };
  if (cluster) drawDetails();
  return [];
}, { seconds: 5, patience: 10 });

poll(async () => {
  const variability = await getVariability();
  groups = variability.groups;
  draw();
  return variability.warnings;
}, { seconds: 60, patience: 30 });

onNavigation(() => {
  draw();
  refreshCluster();
  refreshDetails();
});
