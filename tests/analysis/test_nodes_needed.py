import os
import random
import re

import pytest

import kubedevice
from kubedevice.analysis import nodes_needed
from tests.support.manifests import device_class, gpus, holding, node, pod, resource_slice, running, template, wish
from tests.support.policies import GPU, priority_class, quota, replicas

HOST = "kubernetes.io/hostname"
MODEL = node("model", {HOST: "model", "zone": "a"}, {"cpu": "16", GPU: "8"})
DRA = [device_class(), resource_slice(gpus(8), "model"), *(template(f"t{n}", wish(n)) for n in range(1, 10))]


def wanting(name, count, cpu=1, dra=False, **spec):
    if dra:
        return pod(name, templates=[f"t{count}"], limits={"cpu": cpu}, **spec)
    return pod(name, limits={GPU: count, "cpu": cpu}, **spec)


def needed(*objects, **options):
    return kubedevice.plan(MODEL, objects, nodes_needed="model", **options).nodes_needed


def brute_force(objects, most, **options):
    counts = range(most + 1)
    return next((n for n in counts if kubedevice.plan(objects, add_nodes={"model": n}, **options).fits), None)


def problem(seed):
    rng = random.Random(seed)
    dra = rng.random() < 0.5
    sizes = (1, 1, 2, 3, 4, 8)
    pods = [wanting(f"p{i}", rng.choice(sizes), rng.choice((1, 2, 7)), dra) for i in range(rng.randint(2, 8))]
    others = [replicas(1, "DaemonSet", "agent", limits={"cpu": rng.choice((1, 6, 10))})] * (rng.random() < 0.4)
    for each in others:
        del each["spec"]["replicas"]
    gang = [replicas(3, "Deployment", "gang", limits={GPU: 5})] * (not dra and rng.random() < 0.5)
    return [MODEL, *DRA, running("old", "model", limits={"cpu": 3}), *others, *pods, *gang], {"gang": bool(gang)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("NODES_NEEDED_SEEDS", 12))))
def test_each_count_agrees_with_brute_force(seed):
    objects, options = problem(seed)
    plan = kubedevice.plan(objects, nodes_needed="model", **options)
    found = plan.nodes_needed
    assert (found.count, found.exact) == (brute_force(objects, 12, **options), True)
    assert plan.fits == (found.count is not None)
    if found.count:
        assert found.pack_count == brute_force(objects, 12, policy="pack", **options)
    if found.count and found.scheduler_config:
        least = brute_force(objects, 12, scheduler_config=found.scheduler_config, **options)
        assert found.scheduler_config_count == least < found.count


def test_the_order_of_a_file_is_given_away():
    small, large = [wanting(f"s{i}", 1) for i in range(16)], [wanting(f"l{i}", 8) for i in range(2)]
    assert needed(*large, *small).count == 3
    found = needed(*small, *large)
    assert (found.count, found.pack_count, found.scheduler_config_count) == (17, 3, 3)


def test_no_config_is_offered_that_does_not_come_close():
    """The scheduler has no score for DRA devices, so pods that ask for nothing else cannot be packed."""
    pods = [pod(f"p{i}", templates=[f"t{n}"]) for i, n in enumerate([1] * 8 + [8])]
    roomy = node("model", room={"cpu": "192", "memory": "2Ti"})
    found = kubedevice.plan(roomy, DRA, pods, nodes_needed="model").nodes_needed
    assert (found.count, found.pack_count, found.scheduler_config) == (8, 1, None)


def test_the_offered_config_keeps_the_clusters_own_profiles():
    own = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    own["profiles"] = [{"schedulerName": "batch"}]
    pods = [wanting(f"p{i}", n, schedulerName="batch") for i, n in enumerate([1] * 8 + [8])]
    found = needed(*pods, scheduler_config=own)
    assert (found.count, found.scheduler_config_count) == (8, 1)
    assert [each["schedulerName"] for each in found.scheduler_config["profiles"]] == ["batch"]


def test_a_smaller_number_that_bisection_would_miss_is_found():
    """Only exactly three copies serve: the quota has room for no more of the DaemonSet's pods."""
    agent = replicas(1, "DaemonSet", "agent")
    del agent["spec"]["replicas"]
    objects = [agent, quota({"pods": "8"}), *(wanting(f"p{i}", 8) for i in range(4))]
    assert needed(*objects).count == brute_force([MODEL, *objects], 8) == 3


def test_it_says_when_not_every_smaller_number_was_tried(monkeypatch):
    monkeypatch.setattr(nodes_needed, "_WORK", 0)
    found = needed(*(wanting(f"p{i}", 8) for i in range(12)))
    assert (found.count, found.exact) == (11, False)


@pytest.mark.parametrize(
    ("hopeless", "cause"),
    [
        ([wanting("odd", 9)], "on an empty copy, the pod wants 9 of example.com/gpu"),
        ([*DRA, wanting("odd", 9, dra=True)], "on an empty copy, request r0 wants 9 devices"),
        ([wanting("odd", 1, nodeSelector={"zone": "b"})], "on an empty copy, .*zone"),
        ([wanting("odd", 1, dra=True)], "t1"),
    ],
)
def test_if_no_number_helps_it_says_why_and_counts_for_the_others(hopeless, cause):
    plan = kubedevice.plan(MODEL, hopeless, [wanting(f"p{i}", 8) for i in range(3)], nodes_needed="model")
    found = plan.nodes_needed
    assert (plan.fits, found.count, found.count_for_others) == (False, None, 2)
    assert re.match(f"default/odd: .*{cause}", found.message), found.message
    assert plan.to_dict()["nodesNeeded"]["count"] is None


def test_it_counts_what_replaces_a_drained_node():
    old = [node("old", room={GPU: "16"}), *(running(x, "old", limits={GPU: 8}) for x in "ab")]
    assert needed(*old, without=["old", "model"], force=True).count == 2


def test_it_counts_on_top_of_added_nodes():
    assert needed(*(wanting(f"p{i}", 8) for i in range(4)), add_nodes={"model": 1}).count == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes_needed": "modle"}, 'did you mean "model"'),
        ({"nodes_needed": "model", "make_room": True}, "one at a time"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(kubedevice.InputError, match=message):
        kubedevice.plan(MODEL, wanting("p", 1), **options)


def test_a_copy_has_none_of_its_nodes_faults():
    sick = node("model", room={GPU: "8"})
    sick["status"] = sick["status"] | {"allocatable": sick["status"]["allocatable"] | {GPU: "7"}}
    devices = gpus(8)
    devices[0]["taints"] = [{"key": "example.com/xid", "effect": "NoSchedule"}]
    objects = [sick, device_class(), resource_slice(devices, "model"), template("t8", wish(8))]
    for dra in (False, True):
        assert kubedevice.plan(objects, wanting("p", 8, dra=dra), nodes_needed="node/model").nodes_needed.count == 1


def test_a_daemons_claim_counts_though_its_template_is_not_in_the_input():
    owner = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}]}
    made = {"resourceClaimStatuses": [{"name": "gone", "resourceClaimName": "held"}]}
    daemon = running("d-x", "model", meta=owner, status=made, templates=["gone"])
    held = holding("held", "gpu-0", pool="model", reserved_for=["d-x"])
    assert needed(*DRA, daemon, held, *(wanting(f"p{i}", 4, dra=True) for i in range(4))).count == 3


def test_undecided_pods_get_no_count_but_the_room_that_they_need():
    found = needed(*(wanting(f"p{i}", 8, schedulerName="other") for i in range(4)))
    assert (found.count, found.undecided, found.count_for_others) == (None, True, 3)


def test_it_also_counts_the_copies_that_a_victim_needs():
    urgent = wanting("urgent", 8, priorityClassName="high")
    found = needed(priority_class("high", 10), running("old", "model", limits={GPU: 8}), urgent)
    assert (found.count, found.count_with_victims) == (0, 1)
