import pytest
from msgspec.structs import replace

from benchmarks.scenarios import scenario
from numafit.inputs.scenario import parse_scenario
from numafit.kube.selectors import Expression, NodeSelector, NodeTerm, Taint
from numafit.kube.usage import Usage
from numafit.render.json import encode
from numafit.scheduling.plans.empty import compact, recover
from numafit.scheduling.plans.idle import idle_pods
from numafit.scheduling.plans.movable import Rules
from numafit.scheduling.plans.rebalance import rebalance
from numafit.simulation.run import Simulation
from tests.lab.machine import MILAN
from tests.support.views import Fed, pod

HOST = "kubernetes.io/hostname"
TERM = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "db"}}}
APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}
CLAIM = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]


def running(name, cpu, memory="1Gi", owner="ReplicaSet", **more):
    return pod(name, cpu, memory, {"phase": "Running"}, owner, **more)


def one_split_pod(**more):
    """On a. Only b would align it."""
    fed = Fed("a", "b")
    fed.record("a", db="1-4", rest="5-55")
    fed.record("b", filler="1-3")
    fed.bind(running("db", 4, **more), "a")
    return fed


def test_rebalancing_milan_after_the_default_scheduler():
    simulation = Simulation(parse_scenario(scenario("milan", 1))[0], "least-allocated")
    simulation.run()
    held = {
        name: {p.spec.pod: str(p.allocation.cpus) for p in node.pods.values()}
        for name, node in simulation.nodes.items()
    }
    pods = {
        name: p.spec.request for node in simulation.nodes.values() for name, p in node.pods.items()
    }

    def plan(moved=()):
        fed = Fed(*held, topology=MILAN, reservedSystemCPUs="0,64")
        for node, entries in held.items():
            fed.record(node, **entries)
            for name in entries:
                one = running(name, pods[name].exclusive_cpus, str(pods[name].memory_bytes))
                # --apply marks each replacement, which starts its workload's cool-down.
                fed.bind(one, node, moved_at=fed.now if name in moved else None)
        return rebalance(fed.report(), Rules())

    first = plan()
    assert first.after.split_pods <= first.before.split_pods / 2
    assert len({move.uid for move in first.moves}) == len(first.moves)
    for move in first.moves:
        del held[move.source][move.uid]
        held[move.target][move.uid] = str(move.after.cpus)
    second = plan({move.uid for move in first.moves})
    assert (second.moves, second.before) == ((), first.after)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"owner": None}, "no controller"),
        ({"owner": "DaemonSet"}, "belongs to its node"),
        ({"owner": "Job"}, "--include-jobs"),
        ({"owner": "Novel"}, "is unknown"),
        ({"volumes": [{"name": "v", "emptyDir": {}}]}, "local storage"),
        ({"volumes": CLAIM}, "volume"),
        (
            {
                "initContainers": [
                    {
                        "name": "i",
                        "ports": [{"hostPort": 80}],
                        "resources": {"limits": {"cpu": "1m", "memory": 1}},
                    }
                ]
            },
            "host port",
        ),
        ({"affinity": APART}, "required pod affinity"),
        (
            {
                "topologySpreadConstraints": [
                    {"topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
                ]
            },
            "hard spread",
        ),
        ({"schedulerName": "volcano"}, "scheduler is volcano"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "do-not-disrupt"),
        (
            {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
            "safe-to-evict",
        ),
        ({"annotations": {"numafit/keep": ""}}, "numafit/keep"),
        ({"annotations": {"numafit/moved-at": "1970-01-01T00:10:00Z"}}, "was moved"),
        ({"nodeSelector": {HOST: "a"}}, "no better landing"),
    ],
)
def test_what_is_left_alone(more, reason):
    plan = rebalance(one_split_pod(**more).report(), Rules())
    assert plan.moves == ()
    assert reason in plan.left[0].reason


def test_taints_zones_other_pods_and_the_gain_bar_a_landing():
    def moves(fed, rules=None, **bounds):
        return [move.target for move in rebalance(fed.report(), rules or Rules(), **bounds).moves]

    def volume_in(name):
        return Rules(
            volumes={
                ("default", "data"): NodeSelector((NodeTerm((Expression(HOST, "In", (name,)),)),))
            }
        )

    assert moves(one_split_pod(owner="Job"), Rules(include_jobs=True)) == ["b"]
    assert [moves(one_split_pod(volumes=CLAIM), volume_in(name)) for name in "ab"] == [[], ["b"]]
    assert moves(one_split_pod(), min_gain=0.9) == []
    (tainted := one_split_pod()).add_node("b", taints=(Taint("x", "NoSchedule"),))
    (repelled := one_split_pod(labels={"app": "db"})).bind(
        running("other", "1m", affinity=APART), "b"
    )
    assert moves(tainted) == moves(repelled) == []


def test_only_a_statefulsets_replacement_can_have_the_old_cpus():
    def landings(owner):
        fed = Fed("a")
        fed.record("a", filler="1-3", db="6-9", rest="12-55")
        fed.bind(running("db", 4, owner=owner), "a")
        return [str(move.after.cpus) for move in rebalance(fed.report(), Rules()).moves]

    assert (landings("StatefulSet"), landings("ReplicaSet")) == (["4-7"], [])


def test_an_overloaded_node_loses_the_smallest_pod_that_is_enough():
    def moved(seconds):
        fed, use = Fed("a", "b"), {"big": 40, "enough": 8, "tiny": 4}
        means = {name: Usage(cpus, 0, seconds) for name, cpus in use.items()}
        fed.record("a", usage=Usage(54, 0, seconds), pod_usage=means)
        for name in use:
            fed.bind(running(name, "100m"), "a")
        return [(move.uid, move.target) for move in rebalance(fed.report(), Rules()).moves]

    assert (moved(1200), moved(60)) == ([("enough", "b")], [])


def test_recovery_goes_by_memory_then_cpu():
    fed = Fed("a", "b")
    for name, cpus, memory in (("small", 30, "1Gi"), ("hungry", 4, "9Gi"), ("wide", 40, "1Gi")):
        fed.bind(running(name, cpus, memory), "a")
    plan = recover(fed.report(), Rules(), "a")
    assert [(move.uid, str(move.after.cpus)) for move in plan.moves] == [
        ("hungry", "1-4"),
        ("wide", "5-16,28-55"),
    ]
    assert [(left.name, left.reason) for left in plan.left] == [
        ("default/small", "it would not fit")
    ]


def test_compaction_weighs_lost_work_against_idle_cpus():
    fed = Fed("a", "b", "c")
    fed.record("a", job="4-7")
    fed.record("b", bare="1-7")
    fed.record("c", odd="1-5")
    fed.bind(replace(running("job", 4), started=fed.now - 7200), "a")
    fed.bind(running("bare", 7, owner=None), "b")
    fed.bind(running("odd", 5), "c")
    plan = compact(fed.report(), Rules(), {("default", "job"): 3 * 3600})
    emptied = plan.emptied[0]
    assert (
        emptied.node,
        emptied.work_lost_cpu_hours,
        emptied.drain_hours,
        emptied.drain_idle_cpu_hours,
    ) == ("a", 8, 1, 51)
    assert all(move.after.aligned for move in plan.moves)
    assert plan.after.nodes_in_use == 3 - len(plan.emptied)
    assert compact(fed.report(), Rules(), {}).emptied[0].drain_hours is None


def test_missing_data_is_never_idleness():
    fed = Fed("a")
    means = {"idle": Usage(0, 0, 1200, 9000), "busy": Usage(4, 0, 1200, 0)}
    fed.record("a", pod_usage=means, idle="4-7", busy="1-3", unknown="8-55")
    for name, cpus in (("idle", 4), ("busy", 3), ("unknown", 48)):
        fed.bind(running(name, cpus), "a")
    fed.mirror.put_pod(pod("next", 4))
    found = [
        (one.pod.name, one.largest_aligned, one.waiting_pods) for one in idle_pods(fed.report(), 0)
    ]
    assert found == [("idle", 4, ("default/next",))]
    fed.wait(100)
    assert list(idle_pods(fed.report(), 0)) == []


def test_planning_from_a_saved_cluster(numafit, tmp_path):
    (saved := tmp_path / "cluster.json").write_bytes(encode(one_split_pod().report()))
    assert (
        "default/db  a 1-4 split  b 4-7 aligned"
        in numafit("plan", "rebalance", "--from", saved).out
    )
    assert (
        "cannot be used with --from"
        in numafit("plan", "compact", "--from", saved, "--apply").refusal
    )
    assert "no node 'z'" in numafit("plan", "recover", "z", "--from", saved).refusal
    saved.write_text("{}")
    assert "cluster.json" in numafit("plan", "compact", "--from", saved).refusal
