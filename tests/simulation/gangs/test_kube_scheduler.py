import pytest

from kubedevice import InputError
from tests.support.gangs import RACK, SHARED, composite, fleet, group, job, members, nodes_of, planned
from tests.support.manifests import DRIVER, holding, node, pod, running
from tests.support.policies import priority_class


def verdicts(plan):
    return "".join({"fits": "y", "does-not-fit": "n", "undecided": "?", "error": "!"}[x.verdict] for x in plan.pods)


@pytest.mark.parametrize(("least", "pods", "expected"), [(3, 3, "nnn"), (2, 3, "yyn"), (3, 2, "nn"), (None, 3, "yyn")])
def test_a_group_on_two_gpus(least, pods, expected):
    assert verdicts(planned(*fleet(a=[2]), group(least), *members(pods))) == expected


@pytest.mark.parametrize(
    ("release", "gates", "expected"),
    [
        ("1.36", "", "yyn"),
        ("1.36", "GenericWorkload=true", "yyn"),
        ("1.36", "GenericWorkload=true,GangScheduling=true", "nnn"),
        ("1.37", "", "yyn"),
        ("1.37", "GenericWorkload=true", "nnn"),
    ],
)
def test_gates(release, gates, expected):
    objects = *fleet(a=[2]), group(3, version="v1alpha2", disruptionMode="PodGroup"), *members(3)
    assert verdicts(planned(*objects, release=release, feature_gates=gates)) == expected


def test_a_stored_group_shows_its_gates():
    stored = group(2, meta={"resourceVersion": "1"}, schedulingConstraints=RACK)
    assert verdicts(planned(*fleet(a=[1], b=[1]), stored, *members(2), release="1.36")) == "nn"


def test_each_replica_key_of_1_35_is_a_gang():
    workload = group(None, "w", "v1alpha1", "Workload")
    workload["spec"] = {"podGroups": [{"name": "a", "policy": {"gang": {"minCount": 2}}}]}
    refs = [{"name": "w", "podGroup": "a", "podGroupReplicaKey": key} for key in "0101"]
    pods = [pod(f"p{i}", templates=["g1"], workloadRef=each) for i, each in enumerate(refs)]
    assert verdicts(planned(*fleet(a=[3]), workload, *pods)) == "ynyn"


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([*fleet(a=[2]), group(1, "other")], "n"),
        (fleet(a=[2]), "?"),
        ([x for x in fleet(a=[2]) if x["kind"] != "Node"], "y"),
    ],
)
def test_a_group_that_the_input_lacks(objects, expected):
    assert verdicts(planned(*objects, *members(1))) == expected


def test_running_members_count_and_fix_the_domain():
    first = running("old", "b0", schedulingGroup={"podGroupName": "g"})
    plan = planned(*fleet(a=[1], b=[0, 4]), group(2, schedulingConstraints=RACK), first, *members(1))
    assert nodes_of(plan, "g") == {"b1": 1}


def test_the_fullest_domain_is_chosen():
    busy = running("busy", "b0", limits={"cpu": "6"})
    assert nodes_of(planned(*fleet(a=[1], b=[4]), busy, group(1, schedulingConstraints=RACK), *members(1)), "g") == {
        "b0": 1
    }


def test_a_basic_group_keeps_what_fits_in_its_domain():
    named = {"podGroupName": "g"}
    plan = planned(*fleet(a=[1], b=[2]), group(None, schedulingConstraints=RACK), job(3, schedulingGroup=named))
    assert (nodes_of(plan), plan.workloads[0].verdict) == ({"b0": 2}, "does-not-fit")


@pytest.mark.parametrize("least", [None, 300])
def test_a_group_has_one_claim_for_any_number_of_pods(least):
    objects = [each for each in fleet(a=[1]) if each["kind"] != "Node"]
    objects += node("a0", room={"pods": "300"}), group(least, resourceClaims=SHARED)
    assert nodes_of(planned(*objects, job(300, schedulingGroup={"podGroupName": "g"}))) == {"a0": 300}


def test_a_running_group_holds_its_claim_once():
    status = {"resourceClaimStatuses": [{"name": "g1", "resourceClaimName": "held"}]}
    claim = holding("held", "gpu-0", pool="a0")
    claim["status"]["reservedFor"] = [
        {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "g", "uid": "u"}
    ]
    old = [
        running(f"old{i}", "a0", status=status, templates=["g1"], schedulingGroup={"podGroupName": "g"}) for i in (0, 1)
    ]
    plan = planned(
        *fleet(a=[2]),
        group(2, resourceClaims=SHARED, status=status),
        claim,
        *old,
        *members(1),
        pod("lone", templates=["g1"]),
    )
    devices = [each.allocations["g1"].devices.results[0] for each in plan.pods]
    assert [(each.driver, each.device) for each in devices] == [(DRIVER, f"gpu-{i}") for i in (0, 0, 0, 1)]


@pytest.mark.parametrize(
    ("top", "racks", "expected"),
    [
        (composite(2), {"a": [3]}, "nnnn"),
        (composite(1), {"a": [3]}, "yynn"),
        (composite(None), {"a": [3]}, "yynn"),
        (composite(2), {"a": [2], "b": [2]}, "yyyy"),
        (composite(2, schedulingConstraints=RACK), {"a": [2], "b": [2]}, "nnnn"),
        (composite(2, "other"), {"a": [4]}, "nnnn"),
        (composite(2, parentCompositePodGroupName="top"), {"a": [4]}, "????"),
    ],
)
def test_composites(top, racks, expected):
    groups = [group(2, name, parentCompositePodGroupName="top") for name in "gh"]
    assert verdicts(planned(*fleet(**racks), top, *groups, *members(2), *members(2, "h"))) == expected


@pytest.mark.parametrize(
    ("fields", "release", "verdict", "placed"),
    [
        ({"scheduling": {"schedulingPolicy": {"gang": {}}}}, "1.37", "does-not-fit", 0),
        ({"scheduling": {"schedulingPolicy": {"gang": {"minCount": 2}}}}, "1.37", "fits", 2),
        (
            {"scheduling": {"schedulingPolicy": {"gang": {"minCount": 2}}, "schedulingConstraints": RACK}},
            "1.37",
            "does-not-fit",
            0,
        ),
        ({"scheduling": {"resourceClaims": SHARED}}, "1.37", "fits", 3),
        ({"completionMode": "Indexed", "completions": 3}, "1.37", "does-not-fit", 2),
        ({"completionMode": "Indexed", "completions": 3}, "1.36", "does-not-fit", 0),
    ],
)
def test_jobs(fields, release, verdict, placed):
    gates = "AllAlpha=true,AllBeta=true"
    [found] = planned(*fleet(a=[1], b=[1]), job(3, fields=fields), release=release, feature_gates=gates).workloads
    assert (found.verdict, found.placed) == (verdict, placed)


@pytest.mark.parametrize(
    ("wrong", "text"),
    [
        (
            job(3, fields={"scheduling": {"schedulingPolicy": {"gang": {"minCount": 4}}}}),
            "greater than the parallelism",
        ),
        (group(0), "minCount: Invalid value"),
        (group(1, schedulingConstraints={"topology": [{"key": "a"}, {"key": "b"}]}), "topology: Too many"),
    ],
)
def test_what_the_api_server_refuses(wrong, text):
    with pytest.raises(InputError, match=text):
        planned(*fleet(a=[1]), wrong, *members(1))


def test_preemption_by_a_group_and_of_one_is_undecided():
    low, cpu = running("low", "a0", limits={"cpu": "8"}, schedulingGroup={"podGroupName": "h"}), {"cpu": "1"}
    objects = *fleet(a=[1]), priority_class("high", 9), low, group(1, "h", disruptionMode={"all": {}})
    assert verdicts(planned(*objects, group(1), *members(1, limits=cpu))) == "yn"
    assert verdicts(planned(*objects, group(1, priorityClassName="high"), *members(1, limits=cpu))) == "y?"
    assert planned(*objects, pod("urgent", limits=cpu, priorityClassName="high")).pods[-1].verdict == "undecided"


def test_a_gang_that_waits_for_pods_which_wait_for_it():
    def replicated(name, **more):
        fields = {"completions": 1}
        return {
            "name": name,
            "template": {"spec": job(1, fields=fields, schedulingGroup={"podGroupName": "g"})["spec"]},
        } | more

    jobs = [replicated("first"), replicated("second", dependsOn=[{"name": "first", "status": "Ready"}])]
    header = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "s"}}
    plan = planned(*fleet(a=[2]), group(2), header | {"spec": {"replicatedJobs": jobs}})
    assert verdicts(plan) == "nn"
    assert "created only once others" in plan.workloads[0].message


def test_a_spare_pod_that_might_preempt_is_undecided():
    objects = *fleet(a=[2]), priority_class("high", 9), running("low", "a0", limits={"cpu": "7"}), group(1)
    assert verdicts(planned(*objects, *members(2, limits={"cpu": "1"}, priorityClassName="high"))) == "yy?"


def test_a_gang_whose_gate_is_off_is_warned_of():
    plan = planned(*fleet(a=[1]), group(2), *members(1), release="1.36", feature_gates="GenericWorkload=true")
    assert plan.fits
    assert [each for each in plan.warnings if "needs the feature gate GangScheduling" in each]


def test_headroom_does_not_count_a_group_s_claim_for_each_pod():
    [room] = planned(*fleet(a=[1]), group(None, resourceClaims=SHARED), *members(1), headroom=True).headroom
    assert (room.exact, room.limit.code) == (False, "not-evaluated")


def test_running_pods_share_the_claim_of_a_group_that_the_input_lacks():
    status = {"resourceClaimStatuses": [{"name": "g1", "resourceClaimName": "held"}]}
    claim = holding("held", "gpu-0", pool="a0")
    claim["status"]["reservedFor"] = [{"resource": "podgroups", "name": "g", "uid": "u"}]
    old = [running(x, "a0", status=status, templates=["g1"], schedulingGroup={"podGroupName": "g"}) for x in "xy"]
    assert verdicts(planned(*fleet(a=[2]), claim, *old, pod("lone", templates=["g1"]))) == "yyy"
