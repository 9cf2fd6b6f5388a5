// The node's page.
import { matchesSearch, navigate, onNavigation, searchText, setting } from "./address.js";
import { el, figures, fill, linkButton } from "./dom.js";
import { alignment, bytes, cpuList, duration, moment, parseCpus, podLabel, spanned } from "./format.js";
import { assignMarks, badge, machineMap } from "./machine.js";
import { showDetails, showHint } from "./panel.js";
import { endedPodDetails, podDetails } from "./pod.js";
import { get, pathOf, poll } from "./poll.js";
import { getVariability, longTable, rowLimit, table, variabilityTable } from "./tables.js";

const STALE_SECONDS = 90;
let node, groups, recent;
let fetched = {}; // what was fetched for the selected pod: its processes, or its past placements

const podButton = (label, key = label) => linkButton(label, key, () => navigate({ pod: label }));
const placementLabel = ({ namespace, pod, pod_uid }) => podLabel({ namespace, name: pod, uid: pod_uid });

// A pod is selected by name, so the selection passes to its replacement, even while both run.
function selectedPod() {
  const started = (pod) => Math.max(0, ...pod.containers.map((container) => container.started ?? 0));
  const named = node.pods.filter((pod) => [podLabel(pod), pod.uid].includes(setting("pod")));
  return named.sort((a, b) => started(b) - started(a))[0];
}

function drawFigures() {
  const { topology, pods } = node;
  const pinned = pods.filter((pod) => pod.placement);
  const split = pinned.filter((pod) => pod.placement.aligned === false);
  const ifVisible = (count) => (node.pods_visible ? count : null);
  const numaNodes = Object.values(topology.numa_nodes).filter(Boolean).length;
  document.title = `${node.name ?? "node"} · numafit`;
  fill("name", node.name ?? "This node");
  fill("hardware", `${parseCpus(topology.cpus).length} CPUs, ${topology.l3.length || "unknown"} L3, ${numaNodes} NUMA`);
  fill("figures", figures([
    ["pods", ifVisible(pods.length)],
    ["pinned", ifVisible(pinned.length)],
    ["split", ifVisible(split.length), split.length ? "alarming" : ""],
    ["free CPUs", node.free && parseCpus(node.free.cpus).length],
    ["their L3 fragmentation", node.free?.l3?.fragmentation.toFixed(2)],
  ]));
}

function freeByNumaNode(numaNodes) {
  const resources = [...new Set(numaNodes.flatMap(({ free }) => Object.keys(free)))];
  function cell({ free, exhausted }, resource) {
    const amount = /^(memory|hugepages-)/.test(resource) ? bytes(free[resource]) : (free[resource] ?? "?");
    return exhausted.includes(resource) ? el("span", { class: "bad" }, `${amount} (exhausted)`) : amount;
  }
  const toRow = (numa) => [numa.numa_node, ...resources.map((resource) => cell(numa, resource)), numa.memory_group?.join(",") ?? ""];
  return [
    el("h2", {}, "Free on each NUMA node ", el("span", { class: "faint" }, "kubelet rejects a pod that must have what is exhausted there")),
    table(["NUMA", ...resources, "Memory group"], numaNodes.map(toRow)),
  ];
}

function podRow(pod) {
  const score = pod.placement;
  const shared = pod.containers.some((container) => container.cpus) ? "shared" : "?";
  const cpus = score
    ? [cpuList(score.cpus), spanned(score.l3), spanned(score.numa), alignment(score)]
    : [el("span", { class: "faint" }, pod.sandboxed ? `sandbox ${pod.sandbox_cpus}` : shared), "", "", ""];
  return [badge(pod), podButton(podLabel(pod), pod.uid), ...cpus, bytes(pod.memory_bytes)];
}

function findingRow({ kind, pod, pod_uid, container, message }) {
  return [kind.replaceAll("_", "\u00a0"), podButton(pod, kind + pod_uid + container), message];
}

function drawDetails() {
  const label = setting("pod");
  const pod = selectedPod();
  if (!label) showHint("Select a pod or one of its CPUs.");
  else if (pod) showDetails([badge(pod), " ", podLabel(pod)], podDetails(pod, node, fetched.uid === pod.uid && fetched.processes));
  else showDetails(label, endedPodDetails(node, fetched.placements?.filter((past) => placementLabel(past) === label)));
}

function drawNode() {
  if (!node) return;
  const unknown = !node.pods_visible && "Unknown.";
  drawFigures();
  fill("map", machineMap(node, selectedPod(), (pod) => navigate({ pod: podLabel(pod) })));
  fill("numa-free", node.numa_free?.length > 0 && freeByNumaNode(node.numa_free));
  fill("pods", longTable({
    name: "pods",
    headings: ["", "Pod", "CPUs", "L3", "NUMA", "Fit", "Memory"],
    items: node.pods.filter((pod) => matchesSearch(podLabel(pod))),
    toRow: podRow,
    whenEmpty: unknown || "No pods.",
    redraw: drawNode,
  }));
  fill("findings", longTable({
    name: "findings",
    headings: ["Kind", "Pod", "What"],
    items: node.findings.filter((finding) => matchesSearch(finding.pod, finding.kind.replaceAll("_", " "))),
    toRow: findingRow,
    whenEmpty: unknown || "None.",
    redraw: drawNode,
  }));
  drawDetails();
}

function historyRow(placement) {
  const { container, cpus, score, started, ended } = placement;
  const end = ended == null ? "running" : [placement.ended_estimated && "about ", moment(ended)];
  return [podButton(placementLabel(placement), placement.id), container, cpuList(cpus), alignment(score), moment(started), end];
}

function drawHistory() {
  if (groups) fill("variability", variabilityTable(groups, drawHistory));
  if (!recent) return;
  fill("history", longTable({
    name: "history",
    headings: ["Pod", "Container", "CPUs", "Fit", "Started", "Ended"],
    items: recent.placements,
    total: recent.total,
    toRow: historyRow,
    whenEmpty: "No placement is recorded yet.",
    redraw: refreshHistory,
  }));
}

async function fetchSelected() {
  const label = setting("pod");
  const pod = selectedPod();
  if (label && !pod) return get("v1/placements/recent", { search: label });
  return pod?.name ? get(`v1/pods/${pathOf(podLabel(pod))}`) : {};
}

const refreshNode = poll(async () => {
  node = await get("v1/node");
  assignMarks(node.pods);
  drawNode();
  fetched = await fetchSelected().catch(() => ({})); // the pod may have gone since
  drawDetails();
  if (node.age_seconds > STALE_SECONDS) throw new Error(`the agent last read the host ${duration(node.age_seconds)} ago`);
  return node.warnings;
}, { seconds: 2, patience: 4 });

const refreshHistory = poll(async () => {
  recent = await get("v1/placements/recent", { search: searchText(), limit: rowLimit("history") });
  drawHistory();
  return recent.warnings;
}, { seconds: 5, patience: 25 });

poll(async () => {
  const variability = await getVariability();
  groups = variability.groups;
  drawHistory();
  return variability.warnings;
}, { seconds: 20, patience: 25 });

onNavigation(() => {
  drawNode();
  drawHistory();
  refreshNode();
  refreshHistory();
});
