"""Playing a scenario's commands in order. A policy sees only the past."""

import heapq
from collections.abc import Callable
from itertools import count

from numafit.kube.request import largest_first
from numafit.machine.score import score
from numafit.scheduling.costs import PendingPod
from numafit.scheduling.fleet import Fleet, Strategy
from numafit.simulation.cluster import SimulatedNode, SimulatedPod
from numafit.simulation.policies import OURS, POLICIES
from numafit.simulation.results import Landing, Moment, Outcome, summarize
from numafit.simulation.scenario import (
    AddNode,
    AddPod,
    Command,
    LoseNode,
    NodeSpec,
    RemovePod,
    Scenario,
    SetLoad,
)

_MOMENTS = 200


def simulate(
    scenario: Scenario,
    policy: str = OURS,
    strategy: Strategy = "pack",
    on_progress: Callable[[float], None] = lambda _: None,
) -> Outcome:
    return Simulation(scenario, policy, strategy).run(on_progress)


class Simulation:
    def __init__(self, scenario: Scenario, policy: str, strategy: Strategy = "pack") -> None:
        self._commands, self._policy, self._fleet = scenario.commands, policy, Fleet(strategy)
        self.nodes: dict[str, SimulatedNode] = {}
        self._pods: dict[str, SimulatedPod] = {}
        self._ends: list[tuple[float, int, SimulatedPod]] = []
        self._order = count()
        self._changed: set[str] = set()
        self._bursting: set[str] = set()
        self._landings: list[Landing] = []
        self._log: list[str] = []
        self._now = 0.0
        self._in_use = self._pinned = self._split = self._in_use_at_arrivals = 0
        for spec in scenario.nodes:
            self._add_node(spec)

    def run(self, on_progress: Callable[[float], None] = lambda _: None) -> Outcome:
        timeline, every = [], max(1, len(self._commands) // _MOMENTS)
        for done, command in enumerate(self._commands, 1):
            while self._ends and self._ends[0][0] <= command.at:
                self._now, _, pod = heapq.heappop(self._ends)
                self._remove(pod, "ends")
            self._now = command.at
            self._obey(command)
            if done % every == 0 or done == len(self._commands):
                share = self._split / self._pinned if self._pinned else None
                timeline.append(Moment(self._now, share, self._in_use))
                on_progress(done / len(self._commands))
        mean = self._in_use_at_arrivals / len(self._landings) if self._landings else None
        return Outcome(
            self._landings, summarize(self._policy, self._landings, mean), timeline, self._log
        )

    def _obey(self, command: Command) -> None:
        match command:
            case AddPod():
                pod = self._pods[command.pod] = SimulatedPod(command, [(command.at, command.load)])
                self._fleet.note_demand(command.request)
                self._place(pod, PendingPod(command.request, command.require))
                if command.runs_for is not None:
                    heapq.heappush(
                        self._ends, (command.at + command.runs_for, next(self._order), pod)
                    )
            case RemovePod():
                self._remove(self._pods[command.pod], "is removed")
            case SetLoad():
                self._pods[command.pod].loads.append((command.at, command.load))
                self._say(f"{command.pod} changes its load to {command.load}")
            case AddNode():
                self._add_node(command.node)
                self._say(f"{command.node.name} joins")
            case LoseNode():
                self._lose(command)

    def _add_node(self, spec: NodeSpec) -> None:
        self.nodes[spec.name] = SimulatedNode.empty(spec)
        self._changed.add(spec.name)

    def _lose(self, command: LoseNode) -> None:
        node = self.nodes.pop(command.node)
        self._fleet.remove(command.node)
        self._in_use -= bool(node.pods)
        self._say(f"{command.node} {'fails' if command.how == 'fail' else 'is drained'}")
        for pod in sorted(node.pods.values(), key=lambda pod: largest_first(pod.spec.request)):
            pod.node, mean = None, pod.mean_millicpus(self._now)
            self._place(pod, PendingPod(pod.spec.request, pod.spec.require, mean_millicpus=mean))

    def _place(self, pod: SimulatedPod, ask: PendingPod) -> None:
        if self._policy == OURS:
            for name in (self._changed | self._bursting) & self.nodes.keys():
                self._fleet.put(self.nodes[name].candidate(self._now))
            self._changed.clear()
        fitting = [node for node in self.nodes.values() if node.fits(ask.pod)]
        chosen = POLICIES[self._policy](self._fleet, ask, fitting) if fitting else None
        self._landings.append(self._land(pod, self.nodes[chosen] if chosen else None))
        self._in_use_at_arrivals += self._in_use

    def _land(self, pod: SimulatedPod, node: SimulatedNode | None) -> Landing:
        name, size = pod.spec.pod, pod.spec.request.exclusive_cpus
        if node is None:
            self._say(f"{name} fits nowhere")
            return Landing(name, None, None, self._now, size)
        where, prediction = node.spec.name, node.admit(pod)
        if prediction.rejected:
            self._say(f"{name} is rejected by {where}: {prediction.rejected}")
            return Landing(name, where, None, self._now, size, rejected=prediction.rejected)
        self._in_use += len(node.pods) == 1
        self._note_change(node)
        if not prediction.cpus:
            self._say(f"{name} runs on {where}, in the shared pool")
            return Landing(name, where, None, self._now, size)
        aligned = score(node.spec.model.topology, prediction.cpus).aligned
        self._pinned, self._split = self._pinned + 1, self._split + (aligned is False)
        self._say(f"{name} runs on {where}, CPUs {prediction.cpus}{'' if aligned else ', split'}")
        return Landing(name, where, prediction.cpus, self._now, size, aligned)

    def _remove(self, pod: SimulatedPod, how: str) -> None:
        if node := pod.node:
            node.release(pod)
            self._in_use -= not node.pods
            self._note_change(node)
            self._say(f"{pod.spec.pod} {how}")

    def _note_change(self, node: SimulatedNode) -> None:
        self._changed.add(node.spec.name)
        (self._bursting.add if node.bursting else self._bursting.discard)(node.spec.name)

    def _say(self, what: str) -> None:
        self._log.append(f"{self._now:>9.1f}  {what}")
