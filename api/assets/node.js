import { bytes, cpuList, el, every, facts, faint, figures, fill, get, moment, percent, span, table, variabilityTable, verdict } from "./common.js";
import { assignMarks, badge, label, machineMap } from "./machine.js";

const STALE_SECONDS = 90;
let node, selected, detail;

async function select(uid) {
  selected = uid;
  draw();
  await loadDetail();
}

async function loadDetail() {
  const pod = node.pods.find((pod) => pod.uid === selected);
  if (!pod?.name) return;
  detail = await get(`v1/pods/${encodeURIComponent(pod.namespace)}/${encodeURIComponent(pod.name)}`).catch(() => null);
  drawDetail();
}

const podButton = (uid, text, key = uid) => el("button", { class: "link", "data-key": key, onclick: () => select(uid) }, text);

function podRow(pod) {
  const score = pod.placement;
  const unpinned = pod.sandboxed ? `sandbox ${pod.sandbox_cpus}` : pod.containers.some((c) => c.cpus) ? "shared" : "?";
  const fit = score ? [score.cpus, span(score.l3), span(score.numa), verdict(score)] : [el("span", { class: "faint" }, unpinned), "", "", ""];
  return [badge(pod), podButton(pod.uid, label(pod)), ...fit, bytes(pod.memory_bytes)];
}

function containerFacts(container) {
  const io = container.process_io;
  const limit = container.memory_limit_bytes ? ` of ${bytes(container.memory_limit_bytes)}` : "";
  return facts([
    ["CPUs", `${container.cpus ?? "?"}${container.exclusive ? ", exclusive" : container.cpus ? ", shared" : ""}`],
    ["Memory", `${bytes(container.memory_bytes)}${limit}, ${percent(container.remote_memory_ratio)} remote`],
    ...Object.entries(container.memory_by_numa_node ?? {}).map(([number, held]) => [
      `NUMA ${number}`, `${bytes(held.anon_bytes)} anonymous, ${bytes(held.file_bytes)} file`,
    ]),
    ...(container.block_io ?? []).map((disk) => [disk.device, `${bytes(disk.read_bytes)} read, ${bytes(disk.written_bytes)} written`]),
    ...(io ? [["Calls", `${io.read_calls} reads of ${bytes(io.read_bytes)}, ${io.write_calls} writes of ${bytes(io.written_bytes)}`]] : []),
    ...Object.entries(io?.open_files ?? {}).map(([mount, count]) => ["Open files", `${count} on ${mount}`]),
    ["Processes", container.process_count ?? "?"],
  ]);
}

function drawDetail() {
  const pod = node.pods.find((pod) => pod.uid === selected);
  if (!pod) return fill("detail", faint(selected ? "That pod has gone." : "Select a pod or one of its CPUs."));
  const processes = (detail?.uid === pod.uid && detail.processes) || [];
  fill(
    "detail",
    el("h2", {}, badge(pod), " ", label(pod)),
    el("p", {}, pod.qos, pod.placement && [", ", verdict(pod.placement), `, shape ${pod.placement.shape}`]),
    node.findings.filter((finding) => finding.pod_uid === pod.uid).map((finding) => faint(finding.message)),
    pod.containers.map((container) => [el("h3", {}, container.name ?? container.id.slice(0, 12)), containerFacts(container)]),
    processes.length > 0 &&
      table(["PID", "Name", "Threads", "Resident", "Last CPU"], processes.map((p) => [p.pid, p.name, p.threads, bytes(p.resident_bytes), p.last_cpu])),
  );
}

function draw() {
  const { topology, pods } = node;
  const pinned = pods.filter((pod) => pod.placement);
  const known = (count) => (node.pods_visible ? count : null);
  const numaNodes = Object.values(topology.numa_nodes).filter(Boolean).length;
  document.title = `${node.name ?? "node"} · numafit`;
  fill("name", node.name ?? "This node");
  fill("hardware", `${cpuList(topology.cpus).length} CPUs, ${topology.l3.length || "unknown"} L3, ${numaNodes} NUMA`);
  fill("figures", figures([
    ["pods", known(pods.length)],
    ["pinned", known(pinned.length)],
    ["split", known(pinned.filter((pod) => pod.placement.aligned === false).length)],
    ["free CPUs", node.free && cpuList(node.free.cpus).length],
    ["their L3 fragmentation", node.free?.l3?.fragmentation.toFixed(2)],
  ]));
  fill("map", machineMap(node, selected, select));
  fill("pods", table(["", "Pod", "CPUs", "L3", "NUMA", "Fit", "Memory"], pods.map(podRow), node.pods_visible ? "No pods." : "Unknown."));
  const findings = node.findings.map((f) => [f.kind.replaceAll("_", "\u00a0"), podButton(f.pod_uid, f.pod, f.kind + f.pod_uid + f.container), f.message]);
  fill("findings", table(["Kind", "Pod", "What"], findings, node.pods_visible ? "None." : "Unknown."));
  drawDetail();
}

every(2, async () => {
  node = await get("v1/node");
  assignMarks(node.pods);
  draw();
  await loadDetail();
  return [...node.warnings, ...(node.age_seconds > STALE_SECONDS ? [`This snapshot is ${Math.round(node.age_seconds)} s old.`] : [])];
});

every(10, async () => {
  const [{ groups, warnings }, { placements }] = await Promise.all([get("v1/variability"), get("v1/placements?latest=true&limit=30")]);
  const ended = (p) => (p.ended == null ? "running" : `${p.ended_estimated ? "about " : ""}${moment(p.ended)}`);
  const rows = placements.toReversed().map((p) => [
    p.pod ? `${p.namespace}/${p.pod}` : p.pod_uid, p.container, p.cpus, p.score.shape, verdict(p.score), moment(p.started), ended(p),
  ]);
  fill("variability", variabilityTable(groups));
  fill("history", table(["Pod", "Container", "CPUs", "Shape", "Fit", "Started", "Ended"], rows, "No placement is recorded yet."));
  return warnings;
});
