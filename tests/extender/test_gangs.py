"""A gang's life in the extender, on a fake clock."""

from msgspec.structs import replace

from numafit.extender.gangs import TIMEOUT_SECONDS
from numafit.scheduling import refusals
from tests.support.views import Fed, pod


def member(name, size=4, cpu=20, gang="job", **more):
    return pod(
        name,
        cpu,
        labels={"numafit/gang": gang},
        annotations={"numafit/gang-size": str(size)},
        **more,
    )


def with_gang(*nodes, count=4, **options):
    fed = Fed(*nodes or "abc", max_spacer=64)
    members = [member(f"m{n}", **options) for n in range(count)]
    for each in members:
        fed.mirror.put_pod(each)
    return fed, members


def status(fed):
    fed.decider.tick()
    return [(gang.reason, gang.reserved) for gang in fed.decider.gangs.reports()]


def test_the_first_member_reserves_for_all():
    fed, members = with_gang()
    assert fed.node_for(members[0])
    assert len(fed.reservations.by_pod) == 4
    assert sorted(map(fed.node_for, members[1:])) in (
        list("abb"),
        list("aab"),
        list("bcc"),
        list("acc"),
    )


def test_too_few_members_take_nothing():
    fed, members = with_gang(count=3)
    assert fed.select(members[0]).refusals == dict.fromkeys("abc", refusals.GANG_WAITS)
    fed.mirror.put_pod(replace(members[0], unscheduled=refusals.GANG_WAITS))
    fed.mirror.put_pod(member("late", schedulingGates=[{"name": "queue"}]))
    fed.wait(3)
    assert (status(fed), fed.reservations.by_pod) == ([("incomplete", 0)], {})
    assert ("m0", "GangWaiting") in fed.events()
    fed.mirror.put_pod(member("late"))
    assert (fed.woken(), status(fed)) == (["m0"], [("reserved", 4)])


def test_a_deleted_member_releases_everything():
    fed, members = with_gang()
    fed.select(members[0])
    fed.mirror.delete_pod("m3")
    assert (fed.reservations.by_pod, status(fed)) == ({}, [("incomplete", 0)])


def test_a_member_that_never_comes_releases_everything_for_ever_longer():
    fed, members = with_gang()
    fed.select(members[0])
    for pause in (10, 20):
        fed.wait(TIMEOUT_SECONDS + 1)
        for name in "abc":
            fed.record(name)
        assert (status(fed), fed.reservations.by_pod) == ([("backing_off", 0)], {})
        fed.wait(pause - 1)
        assert status(fed) == [("backing_off", 0)]
        fed.wait(1)
        assert status(fed) == [("reserved", 4)]


def test_a_place_that_the_scheduler_rules_out_is_planned_again():
    fed, members = with_gang()
    first = fed.node_for(members[0])
    planned = fed.reservations.by_pod["m3"].node
    others = set("abc") - {planned}
    assert fed.node_for(members[3], *others) in others
    assert (fed.reservations.by_pod["m0"].node, len(fed.reservations.by_pod)) == (first, 4)


def test_other_pods_keep_off_a_gangs_room():
    fed, members = with_gang("a", "b")
    fed.select(members[0])
    closed = dict.fromkeys("ab", refusals.RESERVED_FOR_GANG)
    assert fed.select(pod("pinned", 2)).refusals == closed
    assert fed.select(pod("large", "15500m")).refusals == closed
    assert fed.select(pod("small", "500m")).nodes == {"a", "b"}


def test_a_pod_of_another_scheduler_takes_the_room():
    fed, members = with_gang("a", "b")
    fed.select(members[0])
    fed.bind(pod("intruder", "30500m"), "a")
    assert (status(fed), fed.reservations.by_pod) == ([("no_room", 0)], {})


def test_a_partly_bound_gang_goes_first_and_a_replacement_goes_alone():
    fed, rivals = with_gang("a", "b", gang="rival", count=3, size=3)
    members = [member(f"j{n}") for n in range(4)]
    fed.bind(members[0], "a")
    for each in members[1:]:
        fed.mirror.put_pod(each)
    assert fed.node_for(rivals[0]) is None
    assert set(fed.reservations.by_pod) == {"j1", "j2", "j3"}
    for each in members[1:]:
        fed.bind(each, fed.node_for(each))
    fed.bind(members[0], "a", phase="Failed")
    fed.decider.tick()
    assert fed.node_for(member("again")) == "a"


def test_pods_that_an_earlier_run_left_do_not_count():
    fed, _ = with_gang(count=0)
    for n in range(4):
        fed.bind(member(f"old{n}"), "a", phase="Succeeded")
    assert fed.node_for(member("new")) is None


def test_members_that_disagree_on_the_size():
    fed, _ = with_gang(count=3)
    fed.mirror.put_pod(member("odd", size=3))
    assert status(fed) == [("mixed_sizes", 0)]


def test_no_member_preempts():
    fed, members = with_gang("a")
    assert fed.decider.preempt(members[0], {"a": ["victim"]}) == []


def test_without_steering_the_annotation_only_warns():
    fed = Fed("a")
    assert (fed.node_for(member("m")), fed.events()) == ("a", [("m", "GangIgnored")])
