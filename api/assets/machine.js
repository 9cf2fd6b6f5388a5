// The machine map: cores in L3 caches in NUMA nodes. A core's threads are one column.
import { cpuList, el, faint } from "./common.js";

const COLOURS = ["#f2a65a", "#7cc4f0", "#8ed081", "#e79ad0", "#f3dd6d", "#a9a4f5", "#6fd6c3", "#f59a94", "#c9b18d", "#c3d96b"];
const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const STATES = { reserved: "#", free: "·", held: "~", unpinned: "-" };

// A pod keeps its mark for as long as it runs.
const slots = new Map();

export function assignMarks(pods) {
  const pinned = new Set(pods.filter((pod) => pod.placement).map((pod) => pod.uid));
  for (const uid of slots.keys()) if (!pinned.has(uid)) slots.delete(uid);
  const taken = new Set(slots.values());
  let next = 0;
  for (const uid of pinned) {
    while (taken.has(next)) next++;
    if (!slots.has(uid)) slots.set(uid, next++);
  }
}

function look(pod) {
  const slot = slots.get(pod.uid);
  const mark = (LETTERS[Math.floor(slot / LETTERS.length) - 1] ?? "") + LETTERS[slot % LETTERS.length];
  return { mark, style: { background: COLOURS[slot % COLOURS.length] } };
}

export const label = (pod) => (pod.name ? `${pod.namespace}/${pod.name}` : pod.uid);

export function badge(pod) {
  return pod.placement ? el("span", { class: "mark owned", style: look(pod).style }, look(pod).mark) : "";
}

// Split CPUs among the domains that hold them. What is in none forms one more.
function parts(cpus, domains) {
  const left = new Set(cpus);
  const found = domains.map(([name, list]) => [name, list.filter((cpu) => left.delete(cpu))]);
  return [...found, [null, [...left]]].filter(([, held]) => held.length);
}

export function machineMap(node, selected, select) {
  const { topology } = node;
  const named = (lists) => lists.map((list) => [list, cpuList(list)]);
  const owners = new Map(node.pods.flatMap((pod) => cpuList(pod.placement?.cpus).map((cpu) => [cpu, pod])));
  const [reserved, free] = [node.reserved_cpus, node.free?.cpus].map((list) => new Set(cpuList(list)));
  const [all, caches] = [cpuList(topology.cpus), named(topology.l3)];
  const cores = named(topology.cores.length ? topology.cores : all.map(String));

  function cell(cpu) {
    const pod = owners.get(cpu);
    if (!pod) {
      const state = reserved.has(cpu) ? "reserved" : !node.free ? "unpinned" : free.has(cpu) ? "free" : "held";
      return el("span", { class: `cpu ${state}`, title: `CPU ${cpu}: ${state}` }, STATES[state], el("small", {}, cpu));
    }
    const title = `CPU ${cpu}: ${label(pod)}`;
    // One stop for the Tab key in each pod, not one in each CPU.
    const tabindex = cpu === parseInt(pod.placement.cpus) ? 0 : -1;
    const properties = { class: "cpu owned", title, "aria-label": title, "aria-pressed": pod.uid === selected };
    const behaviour = { tabindex, "data-key": cpu, style: look(pod).style, onclick: () => select(pod.uid) };
    return el("button", { ...properties, ...behaviour }, look(pod).mark, el("small", {}, cpu));
  }

  function cache([name, cpus]) {
    const columns = parts(cpus, cores).map(([, threads]) => el("div", { class: "core" }, threads.map(cell)));
    return el("div", { class: "cache" }, el("div", { class: "faint" }, `L3 ${name ?? "unknown"}`), el("div", { class: "cores" }, columns));
  }

  function numaNode([number, cpus]) {
    const devices = node.devices.filter((device) => number && String(device.numa_node) === number);
    const attached = el("span", { class: "faint" }, devices.map((device) => `${device.kind} ${device.name}`).join(", "));
    const heading = el("h3", {}, `NUMA ${number ?? "unknown"} `, attached);
    return el("div", { class: "numa" }, heading, el("div", { class: "caches" }, parts(cpus, caches).map(cache)));
  }

  const nodes = Object.entries(topology.numa_nodes).map(([number, list]) => [number, cpuList(list)]);
  const governors = Object.entries(node.governors).map(([name, cpus]) => ` Governor ${name} on ${cpus}.`);
  return [
    el("div", { class: all.length > 64 ? "machine large" : "machine" }, parts(all, nodes).map(numaNode)),
    faint([`A column is a core. # reserved, ${node.free ? "· free, ~ held but unused" : "- not pinned"}.`, governors]),
  ];
}
