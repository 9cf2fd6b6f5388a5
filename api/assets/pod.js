// What the node's page says about one pod.
import { el, facts, faint } from "./dom.js";
import { alignment, bytes, moment, percent } from "./format.js";
import { table } from "./tables.js";

export function podDetails(pod, node, processes) {
  const findings = node.findings.filter((finding) => finding.pod_uid === pod.uid);
  return [
    el("p", {}, pod.qos, pod.placement && [", ", alignment(pod.placement), `, shape ${pod.placement.shape}`]),
    findings.map((finding) => faint(finding.message)),
    pod.containers.map((container) => [el("h3", {}, container.name ?? container.id.slice(0, 12)), containerFacts(container)]),
    processes?.length > 0 && table(["PID", "Name", "Threads", "Resident", "Last CPU"], processes.map(processRow)),
  ];
}

export function endedPodDetails(node, placements = []) {
  if (!node.pods_visible) return faint("The agent cannot see this node's pods.");
  const toRow = ({ container, cpus, score, ended }) => [container, cpus, alignment(score), ended ? moment(ended) : "?"];
  return [
    faint("This pod has gone, or never ran here. If one of this name starts, it will be shown."),
    placements.length > 0 && table(["Container", "Had CPUs", "Fit", "Ended"], placements.map(toRow)),
  ];
}

const processRow = ({ pid, name, threads, resident_bytes, last_cpu }) => [pid, name, threads, bytes(resident_bytes), last_cpu];

function deviceText({ id, numa_nodes, healthy }) {
  const place = numa_nodes?.length ? `on NUMA ${numa_nodes.join(",")}` : numa_nodes ? "on no NUMA node" : "NUMA node unknown";
  return [`${id}, ${place}`, healthy === false && el("span", { class: "bad" }, ", unhealthy")];
}

function containerFacts(container) {
  const { cpus, process_io: io } = container;
  const limit = container.memory_limit_bytes ? ` of ${bytes(container.memory_limit_bytes)}` : "";
  const memoryByNode = Object.entries(container.memory_by_numa_node ?? {});
  return facts([
    ["CPUs", cpus ? `${cpus}, ${container.exclusive ? "exclusive" : "shared"}` : "?"],
    ["Memory", `${bytes(container.memory_bytes)}${limit}, ${percent(container.remote_memory_ratio)} remote`],
    ["Memory nodes", container.memory_nodes ? `${container.memory_nodes.join(",")}, assigned by kubelet` : (container.mems ?? "?")],
    ...memoryByNode.map(([number, used]) => [`NUMA ${number}`, `${bytes(used.anon_bytes)} anonymous, ${bytes(used.file_bytes)} file`]),
    ...(container.assigned_devices ?? []).map((device) => [device.resource, deviceText(device)]),
    container.devices.length > 0 && ["Uses", container.devices.join(", ")],
    ...(container.block_io ?? []).map((disk) => [disk.device, `${bytes(disk.read_bytes)} read, ${bytes(disk.written_bytes)} written`]),
    io && ["Calls", `${io.read_calls} reads of ${bytes(io.read_bytes)}, ${io.write_calls} writes of ${bytes(io.written_bytes)}`],
    ...Object.entries(io?.open_files ?? {}).map(([mount, count]) => ["Open files", `${count} on ${mount}`]),
    ["Processes", container.process_count ?? "?"],
  ]);
}
