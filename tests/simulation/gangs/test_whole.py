import pytest

from kubedevice import InputError
from tests.support.command import EXAMPLES
from tests.support.gangs import fleet, group, job, nodes_of, planned
from tests.support.manifests import device_class, gpus, node, pod, resource_slice, running, template, wish
from tests.support.policies import priority_class, quota
from tests.support.rollouts import app, edit, gpu_nodes, stored


def test_a_gang_that_does_not_fit_holds_nothing():
    objects = [*fleet(a=[2]), job(3), pod("lone", templates=["g2"])]
    assert nodes_of(planned(*objects), "w") == {"a0": 2}
    plan = planned(*objects, gang=True)
    assert [each.name for each in plan.pods if each.fits] == ["lone"]
    assert (plan.workloads[0].verdict, plan.workloads[0].placed) == ("does-not-fit", 0)
    assert plan.workloads[0].message.startswith("2 of 3 pods fit, and the Job default/w needs all; w-2: 0/1 nodes")


@pytest.mark.parametrize(
    ("racks", "count", "nodes"),
    [
        ({"a": [2, 2], "b": [4, 4]}, 2, {"a0": 1, "a1": 1}),
        ({"a": [4, 4], "b": [2, 2]}, 2, {"b0": 1, "b1": 1}),
        ({"a": [3, 3], "b": [4, 2]}, 3, {"b0": 2, "b1": 1}),
        ({"a": [3, 3], "b": [3, 3]}, 3, {}),
    ],
)
def test_within_takes_the_tightest_domain_that_fits(racks, count, nodes):
    assert nodes_of(planned(*fleet(**racks), job(count, 2), within="rack")) == nodes


def test_the_nearest_domain_is_named():
    plan = planned(*fleet(a=[1], b=[2, 1], c=[2]), job(4), within="rack", explain=True)
    assert plan.workloads[0].message.startswith("3 of 4 pods fit in rack b, the best of 3, and")
    assert {each.reasons[0].code for each in (*plan.pods, *plan.workloads)} == {"gang"}


def test_a_pool_that_spans_nodes_is_counted_once():
    def rack(name, size):
        term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": [name]}]}
        shared = resource_slice(gpus(size), None, pool=name, nodeSelector={"nodeSelectorTerms": [term]})
        return shared, node(f"{name}0", {"rack": name}), node(f"{name}1", {"rack": name})

    plan = planned(device_class(), template("g1", wish()), *rack("a", 2), *rack("b", 3), job(3), within="rack")
    assert plan.fits
    assert set(nodes_of(plan)) == {"b0", "b1"}


def test_domains_that_are_tried_in_vain_use_no_quota():
    apart = {"labelSelector": {"matchLabels": {"app": "w"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    plan = planned(*fleet(a=[2], b=[2, 2]), quota({"pods": "2"}), job(2, affinity=affinity), within="rack")
    assert nodes_of(plan) == {"b0": 1, "b1": 1}


def test_a_gang_waits_for_the_pod_that_its_affinity_names():
    near = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "rack"}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    later = pod("db", meta={"labels": {"app": "db"}}, nodeSelector={"rack": "b"})
    assert nodes_of(planned(*fleet(a=[2], b=[2]), job(2, affinity=affinity), later, gang=True), "w") == {"b0": 2}


@pytest.mark.parametrize(("count", "verdict"), [(2, "undecided"), (3, "does-not-fit")])
def test_a_gang_that_might_preempt_is_undecided(count, verdict):
    urgent = job(count, priorityClassName="high", limits={"cpu": "1"})
    plan = planned(
        *fleet(a=[2]), priority_class("high", 9), running("low", "a0", limits={"cpu": "7"}), urgent, gang=True
    )
    assert plan.workloads[0].verdict == verdict


def test_room_that_an_undecided_pod_holds_leaves_a_gang_undecided():
    plan = planned(*fleet(a=[2]), pod("other", templates=["g1"], schedulerName="x"), job(2), gang=True)
    assert plan.workloads[0].verdict == "undecided"


def test_a_label_that_no_node_has():
    assert "no node has the label row" in planned(*fleet(a=[2]), job(1), within="row").workloads[0].message


@pytest.mark.parametrize("label", ["", "rack=a", ["rack"]])
def test_within_takes_a_key(label):
    with pytest.raises(InputError, match="--within takes the key"):
        planned(*fleet(a=[2]), job(1), within=label)


def test_a_device_attribute_can_be_the_level():
    tors = {"n1": 1, "n2": 2, "n3": 2}
    slices = [resource_slice(gpus(1, torId=tor), name) for name, tor in tors.items()]
    objects = device_class(), template("g1", wish()), *map(node, tors), *slices
    assert nodes_of(planned(*objects, job(2), within="torId")) == {"n2": 1, "n3": 1}
    assert nodes_of(planned(*objects, job(3), within="gpu.example.com/torId")) == {}


@pytest.mark.parametrize(("racks", "nodes"), [({"a": [2], "b": [3]}, {"b0": 3}), ({"a": [2], "b": [2]}, {})])
def test_within_wants_all_of_a_gang_that_needs_fewer(racks, nodes):
    plan = planned(*fleet(**racks), group(2), job(3, schedulingGroup={"podGroupName": "g"}), within="rack")
    assert nodes_of(plan) == nodes


def test_nodes_that_the_input_lacks_may_share_a_domain():
    objects = [each for each in fleet(a=[1, 1]) if each["kind"] != "Node"]
    assert [planned(*objects, job(n), within="rack").workloads[0].verdict for n in (1, 2)] == ["fits", "undecided"]


def test_a_rollout_is_not_kept_within_a_domain():
    objects = *gpu_nodes(2), *stored(app(1), "n0"), edit(1)
    assert planned(*objects).fits
    assert planned(*objects, gang=True).workloads[0].verdict == "undecided"


@pytest.mark.parametrize(("size", "verdict"), [(1, "fits"), (2, "undecided"), (3, "does-not-fit")])
def test_stages_that_run_one_after_another(size, verdict):
    def stage(name, **more):
        return {"name": name, "template": {"spec": job(size, fields={"completions": size})["spec"]}} | more

    stages = [stage("first"), stage("second", dependsOn=[{"name": "first", "status": "Complete"}])]
    header = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "s"}}
    plan = planned(*fleet(a=[2]), header | {"spec": {"replicatedJobs": stages}}, gang=True)
    assert plan.workloads[0].verdict == verdict


@pytest.mark.parametrize(("level", "nodes"), [("superPodId", 2), ("torId", 0)])
def test_the_levels_of_ascend_reports(level, nodes):
    reports = (EXAMPLES / "npu-reports.yaml").read_text().replace('"SuperPodID":-2', '"SuperPodID":5')
    objects = device_class("npu", "npu.huawei.com"), template("g1", wish(7, of="npu")), job(2)
    assert len(nodes_of(planned(reports, *objects, within=level), "w")) == nodes
