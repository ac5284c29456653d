import json

import pytest

import kubedevice
from kubedevice.model.problems import InputError
from tests.support.dumps import dump, redumped
from tests.support.gangs import nodes_of, planned
from tests.support.jobs import GPU, custom, jobset, lws, owned_by, pytorchjob, replicated, runtime, stored, trainjob
from tests.support.kueue import (
    HOST,
    QUEUED,
    K,
    asking,
    cluster_queue,
    configuration,
    flavor,
    job,
    kueue,
    local_queue,
    racks,
    workload,
)
from tests.support.manifests import device_class, gpus, manifest, pod, resource_slice, running, template, wish
from tests.support.policies import priority_class, replicas

NODES = racks(a=[4, 4], b=[8])
LEVELS = ("rack", HOST)
PLAIN, TOPOLOGY = [*NODES, local_queue(), *flavor()], [*NODES, local_queue(), *flavor(levels=LEVELS)]
TWO = [*NODES, local_queue(), *flavor("f", "a"), *flavor("g", "b")]
TWO_TOPOLOGIES = [*NODES, local_queue(), *flavor("f", "a", LEVELS), *flavor("g", "b", LEVELS)]
TAINT = {"key": "spot", "effect": "NoSchedule"}
TAINTED = [*NODES, local_queue(), *flavor("f", "a", nodeTaints=[TAINT]), *flavor("g", "b")]
BOTH, IN_A, IN_B = cluster_queue({"f": 8, "g": 8}), {"a0": 1, "a1": 1}, {"b0": 2}
SMALL, PREEMPTING = cluster_queue({"f": 4}), {"preemption": {"withinClusterQueue": "LowerPriority"}}
RACK = asking(4, required_topology="rack")
TRIED = {"type": "QuotaReserved", "status": "False", "message": "insufficient unused quota"}
ON_B0 = {"levels": [HOST], "slices": [{"valuesPerLevel": [{"universal": "b0"}], "podCounts": {"universal": 1}}]}
ON_A = {"individual": {"prefix": "a", "roots": ["0", "1"]}}
ON_A = {"levels": [HOST], "slices": [{"valuesPerLevel": [ON_A], "podCounts": {"individual": [1, 1]}}]}
LOW = {"apiVersion": K + "v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": "low"}, "value": 1}
UNDECIDED = "not-evaluated"

DRA = [*PLAIN, device_class(), template("t", wish(2)), resource_slice(gpus(8), "b0")]
DRA_TOPOLOGY = [*TOPOLOGY, *DRA[len(PLAIN) :]]
MAPPED = configuration(resources={"deviceClassMappings": [{"name": GPU, "deviceClassNames": ["gpu"]}]})
CLAIMING = asking(0, spec={"templates": ["t"]})


def in_use(amount):
    return {"flavorsReservation": [{"name": "f", "resources": [{"name": GPU, "total": amount}]}]}


def labelled(**labels):
    return {"labels": QUEUED["labels"] | {K + key.replace("_", "-"): value for key, value in labels.items()}}


def annotated(**annotations):
    return QUEUED | {"annotations": {K + key.replace("_", "-"): value for key, value in annotations.items()}}


def config_map(settings):
    data = {"controller_manager_config.yaml": settings if isinstance(settings, str) else json.dumps(settings)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kueue-manager-config"}, "data": data}


def answer(objects, **options):
    """The nodes of the last workload's pods if it fits, and otherwise its reason's code."""
    plan = planned(*objects, explain=True, **options)
    last = next(each for each in plan.workloads if each.name == objects[-1]["metadata"]["name"])
    if last.fits:
        return nodes_of(plan, last.name)
    reasons = last.reasons or next(each for each in plan.pods if each.name in last.pods and not each.fits).reasons
    assert (last.verdict == "undecided") == (reasons[0].code in (UNDECIDED, "permission"))
    return reasons[0].code


QUEUES = {
    "no queue in the input": ([*NODES, job(1)], UNDECIDED),
    "another queue in the input": ([*NODES, local_queue("other"), job(1)], "missing-queue"),
    "no flavor in the input": ([*NODES, local_queue(), SMALL, job(1)], UNDECIDED),
    "an unused flavor is missing": ([*PLAIN, BOTH, job(1)], "missing-queue"),
    "a stopped queue": ([*PLAIN, cluster_queue(stopPolicy="Hold"), job(1)], "queue-refuses"),
    "no namespaceSelector": ([*PLAIN, cluster_queue(namespaceSelector=None), job(1)], "queue-refuses"),
    "unknown labels of the namespace": (
        [*PLAIN, cluster_queue(namespaceSelector={"matchLabels": {"team": "a"}}), job(1)],
        UNDECIDED,
    ),
    "another namespace by name": (
        [*PLAIN, cluster_queue(namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "a"}}), job(1)],
        "queue-refuses",
    ),
    "a default queue": ([*NODES, local_queue("default"), *flavor(), SMALL, job(5, meta={})], "queue-quota"),
    "no label": ([*PLAIN, SMALL, job(1, asking(8), meta={})], {"b0": 1}),
    "a missing priority class": (
        [*PLAIN, SMALL, LOW, job(1, meta=labelled(priority_class="high"))],
        "missing-queue",
    ),
    "the first flavor": ([*TWO, BOTH, job(2, asking(4))], IN_A),
    "the first with quota": ([*TWO, cluster_queue({"f": 7, "g": 8}), job(2, asking(4))], IN_B),
    "never two flavors for one pod set": ([*TWO, BOTH, job(3, asking(4))], "queue-quota"),
    "a flavor for each pod set": (
        [*TWO, BOTH, jobset(replicated("x", 2, asking(4)), replicated("y", 2, asking(4)), meta=QUEUED)],
        IN_A | IN_B,
    ),
    "a flavor whose nodes are too small": ([*TWO, BOTH, job(1, asking(8))], "node-selector"),
    "a tainted flavor": ([*TAINTED, BOTH, job(2, asking(4))], IN_B),
    "a tolerated flavor": ([*TAINTED, BOTH, job(2, asking(4, spec={"tolerations": [TAINT]}))], IN_A),
    "a selected flavor": ([*TWO, BOTH, job(2, asking(4, spec={"nodeSelector": {"pool": "b"}}))], IN_B),
    "an earlier job's quota": ([*TWO, BOTH, job(1, name="first"), job(2, asking(4))], IN_B),
    "a refused job holds nothing": ([*TWO, BOTH, job(9, name="first"), job(2, asking(4))], IN_A),
    "a refused job in a strict queue": (
        [*PLAIN, cluster_queue({"f": 4}, queueingStrategy="StrictFIFO"), job(9, name="first"), job(1)],
        "queue-order",
    ),
    "a Workload's quota": ([*PLAIN, SMALL, workload(4), job(1)], "queue-quota"),
    "a finished Workload": (
        [*TWO, BOTH, workload(4, conditions=[{"type": "Finished", "status": "True"}]), job(2, asking(4))],
        IN_A,
    ),
    "the queue's status": ([*PLAIN, cluster_queue({"f": 4}, status=in_use(4)), job(1)], "queue-quota"),
    "the status and its Workload count once": (
        [*TWO, cluster_queue({"f": 12, "g": 8}, status=in_use(4)), workload(4), job(2, asking(4))],
        IN_A,
    ),
    "the status of a queue that is edited": (
        [*PLAIN, stored(cluster_queue({"f": 4}, status=in_use(4))), cluster_queue({"f": 5}), job(2)],
        "queue-quota",
    ),
    "a running pod of the queue": (
        [*TWO, BOTH, running("p", "a0", meta=QUEUED, limits={GPU: 1}), job(2, asking(4))],
        IN_B,
    ),
    "borrowing": ([*PLAIN, cluster_queue({"f": 4}, cohortName="all"), job(5)], UNDECIDED),
    "beyond the borrowing limit": (
        [*PLAIN, cluster_queue({"f": 4}, cohortName="all", limits={"borrowingLimit": 1}), job(6)],
        "queue-quota",
    ),
    "borrowing comes before the next flavor": (
        [*TWO, cluster_queue({"f": 4, "g": 8}, cohortName="all"), job(2, asking(4))],
        UNDECIDED,
    ),
    "unless the queue says otherwise": (
        [
            *TWO,
            cluster_queue({"f": 4, "g": 8}, cohortName="all", flavorFungibility={"whenCanBorrow": "TryNextFlavor"}),
            job(2, asking(4)),
        ],
        IN_B,
    ),
    "quota that is lent": (
        [*PLAIN, *(cluster_queue({"f": 4}, x, cohortName="all") for x in ("cq", "b")), workload(6, queue="b"), job(3)],
        UNDECIDED,
    ),
    "quota that is lent through a parent": (
        [
            *(*PLAIN, cluster_queue({"f": 4}, cohortName="all"), cluster_queue({"f": 4}, "b", cohortName="child")),
            *(kueue("Cohort", "child", parentName="all"), workload(6, queue="b"), job(3)),
        ],
        UNDECIDED,
    ),
    "what is not lent": (
        [
            *(*TWO, cluster_queue({"f": 10, "g": 8}, cohortName="all"), cluster_queue({"f": 4}, "b", cohortName="all")),
            *(workload(6, queue="b"), job(2, asking(4))),
        ],
        IN_A,
    ),
    "preemption": ([*PLAIN, cluster_queue({"f": 4}, **PREEMPTING), workload(4, priority=-1), job(1)], UNDECIDED),
    "preemption by the pods' class": (
        [
            *(*PLAIN, cluster_queue({"f": 4}, **PREEMPTING), workload(4), priority_class("high", 9)),
            job(1, asking(spec={"priorityClassName": "high"})),
        ],
        UNDECIDED,
    ),
    "nothing to preempt": ([*PLAIN, cluster_queue({"f": 4}, **PREEMPTING), workload(4), job(1)], "queue-quota"),
    "an admission check": (
        [*PLAIN, cluster_queue(admissionChecksStrategy={"admissionChecks": [{"name": "c"}]}), job(1)],
        UNDECIDED,
    ),
    "a check on another flavor": (
        [
            *TWO,
            cluster_queue(
                {"f": 8, "g": 8}, admissionChecksStrategy={"admissionChecks": [{"name": "c", "onFlavors": ["g"]}]}
            ),
            job(2, asking(4)),
        ],
        IN_A,
    ),
    "v1beta1's cohort": (
        [*PLAIN, cluster_queue({"f": 4}, cohort="all") | {"apiVersion": K + "v1beta1"}, job(5)],
        UNDECIDED,
    ),
    "v1beta1's checks": (
        [*PLAIN, cluster_queue(admissionChecks=["c"]) | {"apiVersion": K + "v1beta1"}, job(1)],
        UNDECIDED,
    ),
    "after an undecided job": (
        [
            *(*PLAIN, cluster_queue({"f": 4}, admissionChecksStrategy={"admissionChecks": [{"name": "c"}]})),
            *(job(4, name="first"), job(1)),
        ],
        UNDECIDED,
    ),
    "a Workload that has not been tried": ([*PLAIN, SMALL, workload(4, queue=None), job(1)], UNDECIDED),
    "one that was tried in vain": ([*TWO, BOTH, workload(9, queue=None, conditions=[TRIED]), job(2, asking(4))], IN_A),
    "one that was, in a strict queue": (
        [*PLAIN, cluster_queue(queueingStrategy="StrictFIFO"), workload(9, queue=None, conditions=[TRIED]), job(1)],
        UNDECIDED,
    ),
    "partial admission": ([*TWO, BOTH, job(5, asking(4), meta=annotated(job_min_parallelism="2"))], IN_A),
    "too little for that": ([*TWO, BOTH, job(5, asking(4), meta=annotated(job_min_parallelism="3"))], "queue-quota"),
    "an elastic job": ([*PLAIN, SMALL, job(1, meta=annotated(elastic_job="true"))], UNDECIDED),
}

SETTINGS = {
    "devices without a configuration": ([*DRA, SMALL, job(1, CLAIMING)], UNDECIDED),
    "devices that are mapped": ([*DRA, MAPPED, SMALL, job(2, CLAIMING)], {"b0": 2}),
    "in a ConfigMap": ([*DRA, config_map(MAPPED), SMALL, job(2, CLAIMING)], {"b0": 2}),
    "too many devices": ([*DRA, MAPPED, SMALL, job(3, CLAIMING)], "queue-quota"),
    "devices that are not mapped": ([*DRA, configuration(), SMALL, job(1, CLAIMING)], "queue-refuses"),
    "all devices": ([*DRA, MAPPED, SMALL, template("t", wish("all")), job(1, CLAIMING)], "queue-refuses"),
    "alternatives": ([*DRA, MAPPED, SMALL, template("t", [wish(), wish(2)]), job(1, CLAIMING)], "queue-refuses"),
    "a shared claim": ([*DRA, MAPPED, SMALL, job(1, asking(0, spec={"claims": ["c"]}))], "queue-refuses"),
    "an excluded resource": (
        [*PLAIN, SMALL, configuration(resources={"excludeResourcePrefixes": ["example.com"]}), job(1, asking(8))],
        {"b0": 1},
    ),
    "an undeclared resource": (
        [
            *(*PLAIN, cluster_queue(resource="cpu")),
            *(configuration(resources={"quotaCheckStrategy": "IgnoreUndeclared"}), job(1, asking(8))),
        ],
        {"b0": 1},
    ),
    "a transformed resource": (
        [
            *(*PLAIN, cluster_queue({"f": 15}, resource="credits")),
            configuration(
                resources={"transformations": [{"input": GPU, "strategy": "Replace", "outputs": {"credits": 2}}]}
            ),
            job(1, asking(8)),
        ],
        "queue-quota",
    ),
    "every job is managed": (
        [*NODES, configuration(manageJobsWithoutQueueName=True), job(1, meta={})],
        "queue-refuses",
    ),
    "an unmanaged namespace": (
        [*PLAIN, SMALL, job(1, asking(8), meta=QUEUED | {"namespace": "kube-system"})],
        {"b0": 1},
    ),
    "another algorithm": (
        [*TOPOLOGY, SMALL, configuration(featureGates={"TASBalancedPlacement": True}), job(1)],
        UNDECIDED,
    ),
}

TOPOLOGIES = {
    "the first of two equal racks": ([*TOPOLOGY, cluster_queue(), job(2, RACK)], IN_A),
    "the next flavor if one has no room": (
        [*TWO_TOPOLOGIES, BOTH, running("p", "a0", limits={GPU: 1}), job(2, RACK)],
        IN_B,
    ),
    "a flavor without a topology": ([*PLAIN, cluster_queue(), job(2, RACK)], "queue-refuses"),
    "a topology that is not implied": (
        [*NODES, local_queue(), *flavor("f", "a", LEVELS), *flavor("g", "b"), BOTH, job(2, asking(4))],
        IN_B,
    ),
    "room that is kept for pods to come": (
        [*TOPOLOGY, cluster_queue(), workload(1, assignment=ON_A, pods=2), job(2, RACK)],
        IN_B,
    ),
    "is not counted again for those that came": (
        [
            *(*TOPOLOGY, cluster_queue(), workload(4, assignment=ON_B0), running("p", "a0", limits={GPU: 4})),
            running("old-0", "b0", meta={"annotations": {K + "workload": "old"}}, limits={GPU: 4}),
            job(2, asking(4, preferred_topology="rack")),
        ],
        {"a1": 1, "b0": 1},
    ),
    "room by preemption": (
        [*TOPOLOGY, cluster_queue(**PREEMPTING), workload(1, assignment=ON_B0, priority=-1), job(1, asking(8))],
        UNDECIDED,
    ),
    "no room even so": (
        [*TOPOLOGY, cluster_queue(**PREEMPTING), workload(1, assignment=ON_B0, priority=-1), job(3, RACK)],
        "gang",
    ),
    "a rack's totals": (
        [*NODES, local_queue(), *flavor(levels=["rack"]), cluster_queue(), job(1, asking(8, required_topology="rack"))],
        "queue-assignment",
    ),
    "a pod that is left over from slices": (
        [*TOPOLOGY, cluster_queue(), job(5, asking(slice_required_topology="rack", slice_size=2))],
        "queue-assignment",
    ),
    "a slice without a size": (
        [*TOPOLOGY, cluster_queue(), job(2, asking(slice_required_topology="rack"))],
        "invalid-job",
    ),
    "two levels": (
        [*TOPOLOGY, cluster_queue(), job(2, asking(required_topology="rack", preferred_topology=HOST))],
        "invalid-job",
    ),
    "layers that are no JSON": (
        [*TOPOLOGY, cluster_queue(), job(2, asking(slice_required_topology_constraints="[" * 5000))],
        "invalid-job",
    ),
    "slices above the required level": (
        [
            *(*TOPOLOGY, cluster_queue()),
            job(2, asking(required_topology=HOST, slice_required_topology="rack", slice_size=2)),
        ],
        "queue-refuses",
    ),
    "Kueue does not see devices": ([*DRA_TOPOLOGY, MAPPED, cluster_queue(), job(1, CLAIMING)], "queue-assignment"),
    "a selector leads it to them": (
        [
            *(*DRA_TOPOLOGY, MAPPED, cluster_queue()),
            job(4, asking(0, spec={"templates": ["t"], "nodeSelector": {"rack": "b"}})),
        ],
        {"b0": 4},
    ),
    "a job that cannot start keeps its quota": (
        [*DRA_TOPOLOGY, MAPPED, SMALL, job(2, CLAIMING, "first"), job(1)],
        "queue-quota",
    ),
}


def with_meta(obj, meta=QUEUED):
    return obj | {"metadata": obj["metadata"] | meta}


def cron_job(inner):
    return manifest(
        "CronJob", "j", spec={"schedule": "@daily", "jobTemplate": {"metadata": QUEUED, "spec": inner["spec"]}}
    )


LEADER = {"leaderTemplate": asking(0, required_topology="rack", group_name="g")}
WORKERS = asking(4, required_topology="rack", group_name="g")
RAY = {
    "headGroupSpec": {"template": asking(1)},
    "workerGroupSpecs": [{"groupName": "w", "replicas": 2, "maxReplicas": 2, "template": RACK}],
}
KINDS = {
    "a CronJob": ([*TOPOLOGY, SMALL, cron_job(job(5))], "queue-quota"),
    "a StatefulSet": ([*PLAIN, SMALL, replicas(5, "StatefulSet", meta=QUEUED, limits={GPU: 1})], "queue-quota"),
    "a PyTorchJob, whose init container is not seen": (
        [*TWO, BOTH, with_meta(pytorchjob(asking(4, "pytorch"), Master=1, Worker=1))],
        IN_A,
    ),
    "a JobSet whose Jobs are queued": (
        [*PLAIN, SMALL, jobset(replicated() | {"template": replicated()["template"] | {"metadata": QUEUED}})],
        UNDECIDED,
    ),
    "a RayCluster, whose init container is not seen": (
        [*TOPOLOGY, cluster_queue(), custom("ray.io/v1", "RayCluster", "j", RAY, QUEUED)],
        {"a0": 1, "b0": 2},
    ),
    "a TrainJob": ([*TOPOLOGY, cluster_queue({"f": 15}), runtime(), trainjob(QUEUED)], "queue-quota"),
    "each group of a LeaderWorkerSet": ([*TOPOLOGY, cluster_queue(), lws(2, 2, RACK, QUEUED)], IN_A | IN_B),
    "a leader that requests nothing": (
        [*TOPOLOGY, cluster_queue(), lws(1, 3, WORKERS, QUEUED, LEADER)],
        {"a0": 2, "a1": 1},
    ),
}
CASES = QUEUES | SETTINGS | TOPOLOGIES | KINDS


@pytest.mark.parametrize("name", CASES)
def test_what_kueue_decides(name):
    objects, expected = CASES[name]
    assert answer(objects) == expected


def test_a_deployment_is_admitted_pod_by_pod():
    plan = planned(*PLAIN, SMALL, replicas(3, meta=QUEUED, limits={GPU: 2}))
    assert [each.verdict for each in plan.pods] == ["fits", "fits", "does-not-fit"]


def member(name, total=2, gpus=2):
    meta = labelled(pod_group_name="g") | {"annotations": {K + "pod-group-total-count": str(total)}}
    return pod(name, meta=meta, limits={GPU: gpus})


@pytest.mark.parametrize(
    ("pods", "verdict"),
    [
        ([member("p"), member("q")], "fits"),
        ([member("p"), member("q", gpus=3)], "does-not-fit"),
        ([member("p")], "does-not-fit"),
        ([member("p", 1), member("q", 1)], "undecided"),
        ([pod("p", meta=QUEUED, limits={GPU: 5})], "does-not-fit"),
        ([stored(pod("p", meta=QUEUED, limits={GPU: 5}))], "fits"),
        ([stored(pod("p", meta=QUEUED, limits={GPU: 4}, schedulingGates=[{"name": K + "admission"}]))], "fits"),
    ],
)
def test_plain_pods(pods, verdict):
    assert {each.verdict for each in planned(*TOPOLOGY, SMALL, *pods).pods} == {verdict}


def test_a_stored_job_that_waits_has_kueues_answer():
    waiting = stored(job(9, suspend=True))
    objects = [*PLAIN, SMALL, waiting, workload(9, queue=None, conditions=[TRIED], owner=owned_by(waiting))]
    [found] = planned(*objects).workloads
    assert (found.verdict, found.message) == ("does-not-fit", f'it waits in the Kueue queue "q": {TRIED["message"]}')
    assert planned(*objects, job(1, name="new")).fits


def test_without_nodes_a_queue_is_assumed():
    plan = kubedevice.plan(job(1, asking(0)))
    assert plan.fits
    assert any("LocalQueue q" in each for each in plan.warnings)


@pytest.mark.parametrize("name", ["room that is kept for pods to come", "too many devices", "quota that is lent"])
def test_a_dump_gives_the_same_answer(name):
    (*cluster, new), expected = CASES[name]
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    cluster = [x | {"status": x["status"] | ready} if x["kind"] == "Node" else x for x in cluster]
    cluster = [{"metadata": {"name": "kueue"}} | each for each in cluster]
    assert answer([redumped(*cluster), new]) == expected


def test_a_dump_that_lacks_the_queues():
    assert answer([dump(*NODES), job(1)]) == "permission"


def test_no_fix_drops_the_labels_of_a_flavor():
    [found] = planned(*CASES["a flavor whose nodes are too small"][0], explain=True).pods
    [fix] = [each for reason in found.reasons for each in reason.fixes]
    assert "ask for 4" in fix


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (config_map("apiVersion: config.kueue.x-k8s.io/v1beta2\nresources: 3"), "Kueue's ConfigMap: resources"),
        (config_map("apiVersion: config.kueue.x-k8s.io/v1beta2\n  a: ["), "Kueue's ConfigMap, line 2"),
        (kueue("Topology", "t", levels=[]), "spec.levels"),
        (cluster_queue(resourceGroups=[{"coveredResources": ["cpu"], "flavors": []}]), "flavors"),
    ],
)
def test_bad_input_is_named(broken, message):
    with pytest.raises(InputError, match=message):
        planned(*PLAIN, broken, job(1))


def test_an_admitted_job_holds_its_quota_before_it_has_pods():
    admitted = stored(jobset(replicated(pods=1, template=asking(4)), meta=QUEUED))
    assert answer([*PLAIN, SMALL, admitted, job(1)]) == "queue-quota"


def test_a_resource_that_only_a_class_serves_is_in_no_domain():
    nodes = [each | {"status": {"allocatable": {"cpu": "8"}}} for each in NODES]
    served = [device_class(extendedResourceName=GPU), resource_slice(gpus(8), "b0")]
    queue = [*TOPOLOGY[len(NODES) :], cluster_queue(), MAPPED]
    [found] = planned(*nodes, *served, *queue, job(1, RACK), explain=True, release="1.36").workloads
    assert (found.verdict, [each.code for each in found.reasons]) == ("does-not-fit", ["gang-topology"])
    assert found.message.endswith(f"lists {GPU}, since a DeviceClass serves it")


@pytest.mark.parametrize(
    "refused",
    [
        job(2, asking(slice_required_topology="rack")),
        job(2, asking(required_topology="rack", preferred_topology="rack")),
        job(2, meta=annotated(job_min_parallelism="5")),
    ],
)
def test_why_passes_on_what_the_webhook_refuses(refused):
    assert answer([*TOPOLOGY, cluster_queue(), refused]) == "invalid-job"


@pytest.mark.parametrize(("devices", "cpus"), [(2, 5), (4, 3)])
def test_a_cpu_request_makes_kueue_spread_pods_over_the_devices(devices, cpus):
    nodes = [each | {"status": {"allocatable": {"cpu": "8"}}} for each in racks(a=[0, 0])]
    queue = cluster_queue()
    [group] = queue["spec"]["resourceGroups"]
    group["coveredResources"].append("cpu")
    group["flavors"][0]["resources"].append({"name": "cpu", "nominalQuota": 100})
    slices = [resource_slice(gpus(devices), name) for name in ("a0", "a1")]
    cluster = [*nodes, *slices, *TOPOLOGY[len(NODES) :], queue, MAPPED, device_class(), template("t", wish(2))]
    wanted = job(devices, asking(0, spec={"templates": ["t"]}, required_topology="rack"))
    [found] = planned(*cluster, wanted, explain=True).workloads
    [missed] = (each for each in found.reasons if each.code == "placement-exists")
    assert missed.fixes == (f"have the container main of the Job default/j request {cpus} cpu (fits in rack a)",)
    wanted["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": cpus}
    assert planned(*cluster, wanted).fits


def test_a_stored_queue_with_a_newer_field_leaves_its_jobs_undecided():
    assert answer([*PLAIN, stored(cluster_queue()), job(1)]) == {"a0": 1}
    assert answer([*PLAIN, stored(cluster_queue(maxRunningJobs=0)), job(1)]) == UNDECIDED
