import pytest

from tests.simulation.gangs.kai_cases import CASES as KAI
from tests.simulation.gangs.volcano_cases import CASES as VOLCANO
from tests.simulation.why.gangs.typed_fixes import applied
from tests.support.batch_schedulers import kai_group, kai_pods, kai_queue, pod_group, tasks
from tests.support.gangs import RACK, fleet, group, job, members, planned
from tests.support.jobs import GPU, custom, gpu_nodes, jobset, pod_template, replicated
from tests.support.manifests import (
    A,
    device,
    device_class,
    gpus,
    holding,
    node,
    pod,
    pod_spec,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.operators import task, volcano_job
from tests.support.policies import quota

HOSTNAME, IN_RACK, GANG = "kubernetes.io/hostname", {"within": "rack"}, {"gang": True}
REQUIRED = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}


def in_blocks(**racks):
    """The first letter of a rack is its block."""
    objects = fleet(**racks)
    for each in (x for x in objects if x["kind"] == "Node"):
        each["metadata"]["labels"] |= {"block": each["metadata"]["name"][0], "kubernetes.io/os": "linux"}
    return objects


def holder(name, on, *devices, **spec):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "infer", "uid": "u", "controller": True}
    held = holding(name, *devices, pool=on, reserved_for=[name])
    return [held, running(name, on, claims=[name], meta={"ownerReferences": [owner]}, **spec)]


def halves():
    """One card, which is offered whole before it is in halves."""
    devices = [device("whole", {"size": "whole"}, uses={"card": {"memory": 2}})]
    devices += (device(f"half-{index}", {"size": "half"}, uses={"card": {"memory": 1}}) for index in (0, 1))
    counters = resource_slice([], name="counters", of=2, counters={"card": {"memory": 2}})
    return [node(), device_class(), counters, resource_slice(devices, of=2)]


def kueue(nominal=64, levels=("block", "rack", HOSTNAME)):
    version, resources = "kueue.x-k8s.io/v1beta2", [{"name": GPU, "nominalQuota": nominal}]
    groups = [{"coveredResources": [GPU], "flavors": [{"name": "f", "resources": resources}]}]
    flavor = {"nodeLabels": {"pool": "gpu"}, "topologyName": "t", "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    return [
        custom(version, "Topology", "t", {"levels": [{"nodeLabel": each} for each in levels]}),
        custom(version, "ResourceFlavor", "f", flavor),
        custom(version, "ClusterQueue", "cq", {"namespaceSelector": {}, "resourceGroups": groups}),
        custom(version, "LocalQueue", "q", {"clusterQueue": "cq"}),
    ]


def pool(**sizes):
    """A node's name starts with its block and its rack."""
    taints = [{"key": "gpu", "effect": "NoSchedule"}]
    labels = {name: {"pool": "gpu", "block": name[0], "rack": name[1], HOSTNAME: name} for name in sizes}
    return [node(name, labels[name], {GPU: str(size)}, taints=taints) for name, size in sizes.items()]


def queued(*jobs):
    """Each job is its name, its number of pods and their GPUs."""
    parts = (replicated(name, pods, pod_template(size) | {"metadata": REQUIRED}) for name, pods, size in jobs)
    return jobset(*parts, meta={"labels": {"kueue.x-k8s.io/queue-name": "q"}})


def workers(count, name="w", gpus=1, **spec):
    return replicated(name, count, {"spec": pod_spec(templates=[f"g{gpus}"], **spec)})


def kueue_with_claims():
    """A queue whose quota counts the class `gpu`, and a job for it of two pods with one such device each."""
    mapping = {"resources": {"deviceClassMappings": [{"name": GPU, "deviceClassNames": ["gpu"]}]}}
    job = replicated("w", 2, {"metadata": REQUIRED, "spec": pod_spec(templates=["g1"])})
    configuration = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"} | mapping
    return [*kueue(), configuration, jobset(job, meta={"labels": {"kueue.x-k8s.io/queue-name": "q"}})]


BUSY = [*in_blocks(a1=[2], b1=[2, 2], b2=[2]), *holder("i0", "b10", "gpu-0")]
EXCLUSIVE = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}
SIZES = [wish(where=f'{A}.size == "{size}"') for size in ("whole", "half")]

FIXES = {
    "a busy rack": (
        [*BUSY, job(4)],
        IN_RACK,
        [
            "run 3 pods of the Job default/w, not 4: set parallelism to 3 in spec (fits in rack b1)",
            "ask for --within block (fits in block b)",
            "delete pod default/i0 (fits in rack b1); the StatefulSet default/infer creates its pod again",
        ],
    ),
    "a more important holder stays": (
        [*fleet(a=[2, 2], b=[1]), *holder("i0", "a0", "gpu-0", priority=5), job(4)],
        IN_RACK,
        ["run 3 pods", "ask for --gang without --within"],
    ),
    "only the holders that must go": (
        [*fleet(a=[4]), *holder("i0", "a0", "gpu-0"), *holder("i1", "a0", "gpu-1"), job(3)],
        GANG,
        ["run 2 pods", "delete pod default/i0 (fits on a0)"],
    ),
    "the workers give way, not the launcher": (
        [*fleet(a=[4, 4]), jobset(workers(4, gpus=2), workers(1, "launcher"))],
        GANG,
        ["run 3 pods of w, not 4"],
    ),
    "a PodGroup's minimum goes down too": (
        [*BUSY[:-2], group(5, schedulingConstraints=RACK), jobset(workers(5, schedulingGroup={"podGroupName": "g"}))],
        {},
        [
            "run 4 pods of w, not 5: set parallelism and completions to 4 in spec.replicatedJobs[0]",
            "require one block, not one",
        ],
    ),
    "a ResourceQuota": (
        [*fleet(a=[8]), quota({"count/pods": "3"}), job(5)],
        GANG,
        ["run 3 pods", "in the ResourceQuota default/team, raise count/pods to 5"],
    ),
    "Kueue's quota": (
        [*kueue(12), *pool(a1x=8, a1y=8), queued(("w", 4, 4))],
        {},
        ["run 3 pods", f'in the ClusterQueue "cq", raise the nominalQuota of {GPU} in the flavor f to 16'],
    ),
    "Kueue's racks of one name in two blocks are two racks": (
        [*kueue(), *pool(a1x=1, a2x=1, b1x=1), queued(("w", 2, 1))],
        {},
        ["run 1 pod of w", "require one block, not one rack (fits in block a)"],
    ),
    "Volcano's tier": (
        VOLCANO["no rack"][0],
        {},
        ["run 4 of the pods", "in the network topology of tier 1, allow tier 2"],
    ),
    "Volcano's highest tier": (VOLCANO["no block"][0], {}, ["run 7", "remove the network topology of tier 2"]),
    "Volcano's subgroups keep their size": (VOLCANO["too few racks for the subgroups"][0], {}, ["remove the network"]),
    "Volcano's capability": (
        VOLCANO["running pods use the capability"][0],
        {},
        ["run 2", 'in the Queue "q", raise the capability of cpu to 7'],
    ),
    "a Volcano Job's minAvailable goes down too": (
        [*gpu_nodes("a", "b"), volcano_job(task(replicas=3), minAvailable=3)],
        {},
        ["run 2 pods of worker, not 3: set replicas to 2 in spec.tasks[0], and set minAvailable to 2 in spec"],
    ),
    "KAI's level": (KAI["no rack"][0], {}, ["run 4 of the pods", "require one block, not one rack (fits in block x)"]),
    "KAI's subgroups": (KAI["too few racks for the subgroups"][0], {}, ["run 2 of", "remove the topology constraint"]),
    "KAI's limit": (KAI["the parent's limit"][0], {}, ["run 3", 'in the Queue "up", raise the limit of gpu to 4']),
    "KAI's quota": (KAI["not preemptible, beyond quota"][0], {}, ["run 3", 'in the Queue "q", raise the quota of gpu']),
}
MISSED = {
    "the first pod takes a whole card": (
        [*halves(), template("g1", wish()), job(2)],
        GANG,
        [f'in the ResourceClaimTemplate g1, add the selector `{A}.size == "half"` to request r0'],
    ),
    "the same without a gang": ([*halves(), template("g1", wish()), job(2)], {}, ["in the ResourceClaimTemplate g1"]),
    "the whole card is the first alternative": (
        [*halves(), template("g1", SIZES), job(2)],
        GANG,
        ["in the ResourceClaimTemplate g1, put a1 first in request r0"],
    ),
    "Kueue takes pod sets in order": (
        [*kueue(), *pool(a1x=4, b1x=6), queued(("p", 1, 3), ("q", 1, 3), ("r", 1, 4))],
        {},
        ["list the replicatedJobs in the order r, then p, then q", "give p the nodeSelector block: b"],
    ),
    "Kueue does not count DRA devices": (
        [
            *kueue_with_claims(),
            *pool(a1x=0, a2x=0),
            *fleet(),
            resource_slice(gpus(1), "a1x"),
            resource_slice(gpus(2), "a2x"),
        ],
        {},
        ["give w the nodeSelector rack: 2"],
    ),
    "an exclusive leader lands in a small rack": (
        [*fleet(a=[1], b=[1, 1]), jobset(workers(2), meta=EXCLUSIVE)],
        {},
        ["give w the nodeSelector rack: b"],
    ),
    "under Volcano the first pod takes a whole card": (
        [*halves(), template("g1", wish()), pod_group(2, minTaskMember={"w": 2}), *tasks(2)],
        {},
        ["in the ResourceClaimTemplate g1"],
    ),
    "so it does under KAI": (
        [*halves(), template("g1", wish()), kai_queue(), kai_group(2), *kai_pods(2)],
        {},
        ["in the ResourceClaimTemplate g1"],
    ),
}


def reasons_of(objects, **options):
    plan = planned(*objects, explain=True, **options)
    [workload] = [each for each in plan.workloads if each.name != "infer"] or [x for x in plan.pods if not x.fits][:1]
    assert workload.verdict == "does-not-fit"
    return workload.reasons


def check(fixes, expected, objects, options):
    assert [fix[: len(start)] for fix, start in zip(fixes, expected, strict=False)] == expected
    assert len(fixes) == len(expected), fixes
    for fix in fixes:
        edited, flags = applied(fix, objects, options)
        assert planned(*edited, **flags).fits, fix


@pytest.mark.parametrize(("objects", "options", "expected"), FIXES.values(), ids=FIXES)
def test_each_fix_works_once_it_is_typed_in(objects, options, expected):
    reasons = reasons_of(objects, **options)
    assert "placement-exists" not in [each.code for each in reasons]
    check(reasons[0].fixes, expected, objects, options)


@pytest.mark.parametrize(("objects", "options", "expected"), MISSED.values(), ids=MISSED)
def test_a_placement_that_the_scheduler_misses(objects, options, expected):
    [found] = (each for each in reasons_of(objects, **options) if each.code == "placement-exists")
    check(found.fixes, expected, objects, options)


def test_the_nearest_domains_and_their_holders():
    [reason] = reasons_of([*BUSY, job(4)], **IN_RACK)
    assert reason.message == (
        "3 of 4 pods fit in rack b1, the best of 3, and the Job default/w needs all; "
        "1 node there is held by StatefulSet default/infer"
    )
    assert reason.details[:2] == ("rack b1: 3 pods on its 2 nodes", "rack a1: at most 2 pods on its 1 node")


def test_nodes_of_the_domain_that_take_no_pod_are_explained():
    closed = [node("a9", {"rack": "a"}, unschedulable=True), resource_slice(gpus(2), "a9")]
    _, by_node = reasons_of([*fleet(a=[2], b=[1]), *closed, job(3)], **IN_RACK)
    assert (by_node.code, by_node.nodes, by_node.fixes) == ("cordoned", ("a9",), ())


def test_fewer_pods_go_by_whole_jobs():
    objects = [*fleet(a=[5]), jobset(workers(2) | {"replicas": 3})]
    assert reasons_of(objects, **GANG)[0].fixes[0].startswith("run 4 pods of w, not 6")


def test_a_pod_without_a_workload_has_the_reasons_of_its_gang():
    plan = planned(*fleet(a=[2]), group(3), *members(3), pod("other"), explain=True)
    assert [len(each.reasons) for each in plan.pods] == [1, 1, 1, 0]
    assert plan.pods[0].reasons[0].fixes[0].startswith("run 2 of the pods g0, g1, g2, not 3, and lower the minimum")


@pytest.mark.parametrize("case", [*FIXES.values(), *MISSED.values()], ids=[*FIXES, *MISSED])
def test_explaining_changes_no_answer(case):
    objects, options = [*case[0], pod("late", templates=["g1"])], case[1]
    plain, explained = (planned(*objects, explain=each, **options).pods for each in (False, True))
    assert [(x.verdict, x.node, x.allocations) for x in plain] == [
        (x.verdict, x.node, x.allocations) for x in explained
    ]


def test_no_fix_edits_the_affinity_that_a_controller_writes():
    plan = planned(*fleet(a=[2]), jobset(workers(1) | {"replicas": 2}, meta=EXCLUSIVE), explain=True)
    assert [(each.code, each.fixes) for each in plan.pods[1].reasons] == [("pod-anti-affinity", ())]


def test_the_details_name_every_pod_that_a_long_fix_deletes():
    held = (each for index in range(10) for each in holder(f"i{index}", f"a{index}", "gpu-0"))
    reason, *_ = reasons_of([*fleet(a=[1] * 10), *held, job(9)], **GANG)
    assert "default/i7 and 1 more (fits" in reason.fixes[0]
    assert reason.details[-1] == "to go: default/i8"


@pytest.mark.parametrize("objects", [VOLCANO["a task is short"][0], KAI["subgroups in one block"][0]])
def test_no_placement_leaves_out_a_part_that_is_needed(objects):
    assert "placement-exists" not in [each.code for each in reasons_of(objects)]
