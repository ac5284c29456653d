import random
import re
from itertools import chain

import pytest

import kubedevice
from kubedevice.scheduling.candidate import FixKind, changed
from kubedevice.simulation.why import explainer
from kubedevice.simulation.why.fixes import find_fixes
from tests.simulation.why.cases import sized, wanting
from tests.simulation.why.typed_in import FOR_SLOW_PODS, ONE_GPU, ONE_POD, PLUGIN, TYPED_IN, memory_from, p
from tests.support import storage
from tests.support.manifests import (
    DRIVER,
    A,
    claim,
    device,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.policies import GPU, container, quota, replicas

ALL = {GPU: 4}


def answer(*objects, name="p"):
    return next(each for each in kubedevice.plan(objects, explain=True).pods if each.name == name)


def fixes(*objects, name="p"):
    return [fix for reason in answer(*objects, name=name).reasons for fix in reason.fixes]


@pytest.fixture
def found(monkeypatch):
    """Each fix that `why` finds, with whether the pod would fit if each of its steps were left out."""
    found = []

    def finding(planner, candidate, group=()):
        result = find_fixes(planner, candidate, group)
        for fix in result:
            shorter = ([each for each in fix.changes if each is not step] for step in fix.changes)
            found.append((fix, [planner.node_for(changed(candidate, each), fix.node) for each in shorter]))
        return result

    monkeypatch.setattr(explainer, "find_fixes", finding)
    return found


def test_every_kind_of_fix_has_a_case_for_the_real_cluster():
    assert {case.kind for case in TYPED_IN.values()} == set(FixKind)


@pytest.mark.parametrize("name", TYPED_IN)
def test_a_fix_is_of_its_kind_and_works_when_it_is_typed_in(found, name):
    case = TYPED_IN[name]
    assert any(case.says in each for each in fixes(*case.objects)), fixes(*case.objects)
    if case.kind not in FOR_SLOW_PODS:
        assert [case.kind] in [[each.kind for each in fix.changes] for fix, _ in found if case.says in str(fix)]
    after = {(each["kind"], each["metadata"]["name"]): each for each in (*case.objects, *case.edited)}
    fixed = answer(*(each for (_, name), each in after.items() if name not in case.deleted))
    assert fixed.fits
    assert not fixed.reasons


def owned(kind, name, **labels):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    return {"ownerReferences": [owner], "labels": labels}


def waiting(meta=None, **spec):
    return p(meta={"resourceVersion": "1"} | (meta or {}), **spec)


JOB_SET = {"jobset.sigs.k8s.io/jobset-name": "train"}
KEPT = {
    "a more important pod": ({"priority": 5}, {}),
    "a pod of a class that we lack": ({"priorityClassName": "system-node-critical"}, {}),
    "another replica": ({"meta": owned("StatefulSet", "db")}, owned("StatefulSet", "db")),
    "another revision": ({"meta": owned("ReplicaSet", "web-aaa")}, owned("ReplicaSet", "web-bbb")),
    "another Job of its CronJob": ({"meta": owned("Job", "nightly-29000000")}, owned("Job", "nightly-29001440")),
    "another Job of its JobSet": ({"meta": owned("Job", "a", **JOB_SET)}, owned("Job", "b", **JOB_SET)),
    "a DaemonSet's pod": ({"meta": owned("DaemonSet", "agent")}, {}),
    "a static pod": ({"meta": owned("Node", "node-1")}, {}),
}
HELD = {
    "a plugin's devices": ([PLUGIN], {"limits": ALL}, {"limits": ALL}),
    "a claim": (
        [*ONE_GPU, holding("h", "gpu-0", reserved_for=["old"]), claim("c", wish())],
        {"claims": ["h"]},
        {"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]},
    ),
    "a volume": (
        [node(), *storage.pair(modes=ONE_POD)],
        {"volumes": storage.mounts("data")},
        {"volumes": storage.mounts("data")},
    ),
    "a quota": ([node(), quota({"pods": 1})], {}, {}),
}


@pytest.mark.parametrize("held", HELD)
@pytest.mark.parametrize("whose", KEPT)
def test_pods_that_no_fix_deletes(whose, held):
    (objects, holds, wants), (holder, meta) = HELD[held], KEPT[whose]
    deletes = re.compile("delete pod|release claim")
    assert any(map(deletes.search, fixes(*objects, running("old", **holds), p(meta=meta, **wants))))
    stuck = answer(*objects, running("old", **holder, **holds), p(meta=meta, **wants))
    assert not stuck.fits
    assert not [fix for reason in stuck.reasons for fix in reason.fixes if deletes.search(fix)]


def test_like_pods_of_other_workloads_do_not_share_their_fixes():
    mine, theirs = owned("Job", "mine"), owned("Job", "theirs")
    objects = [
        PLUGIN,
        running("old", meta=mine, limits=ALL),
        pod("q", meta=theirs, limits=ALL),
        p(meta=mine, limits=ALL),
    ]
    [fix] = fixes(*objects, name="q")
    assert fix.endswith(
        "the Job default/mine creates its pod again, which may take the room back, so suspend that first"
    )
    assert fixes(*objects) == []


def test_the_least_important_pod_goes_first():
    holders = [running("a", limits={GPU: 2}), running("b", limits={GPU: 2}, priority=-5)]
    never = waiting(limits={GPU: 2}, preemptionPolicy="Never")
    assert fixes(PLUGIN, *holders, never) == ["delete pod default/b (fits on node-1)"]


def test_a_pod_with_two_claims_is_one_step():
    held = [holding(name, f"gpu-{i}", reserved_for=["old"]) for i, name in enumerate("ab")]
    found = fixes(*wanting(gpus(2), wish(2), others=[*held, running("old", claims=["a", "b"])]))
    assert found == ["release claim default/a (pod old) (fits on node-1)"]


@pytest.mark.parametrize(
    ("gate", "who"),
    [
        ("kueue.x-k8s.io/admission", "Kueue"),
        ("kueue.x-k8s.io/topology", "Kueue"),
        ("scheduling.volcano.sh/queue-allocation-gate", "Volcano"),
        ("kai.scheduler/hold", "the KAI scheduler"),
        ("autoscaling.x-k8s.io/wait", "the controller behind autoscaling.x-k8s.io"),
    ],
)
def test_a_queues_gate_is_left_to_it(gate, who):
    gated = {"schedulingGates": [{"name": gate}, {"name": "example.com/own"}]}
    [reason] = answer(PLUGIN, p(limits=ALL, **gated)).reasons
    assert f"{who} lifts {gate}" in reason.message
    assert not reason.fixes
    assert set(fixes(PLUGIN, running("old", limits={GPU: 1}), p(limits=ALL, **gated))) == {
        f"in container main, ask for 3 of {GPU}, not 4 (fits on node-1); "
        "that is once its scheduling gates have been lifted"
    }


def test_a_gate_that_the_template_lacks_belongs_to_a_controller():
    gated = waiting(owned("ReplicaSet", "w", app="w"), schedulingGates=[{"name": "example.com/turn"}])
    [reason] = answer(node(), replicas(1, "ReplicaSet", meta={"resourceVersion": "1"}), gated).reasons
    assert "the controller that added it lifts example.com/turn" in reason.message
    assert not reason.fixes


def taint(key):
    return [{"key": key, "effect": "NoSchedule"}]


NICS = [node(), device_class("nic.example.com", "nic.example.com"), resource_slice(gpus(1), driver="nic.example.com")]
EXACTLY = {
    "an attribute that no device has": (
        wanting(sized(40), wish(where=f'{A}.model == "A100" && {A}.sharing == "time"')),
        [f'drop `{A}.sharing == "time"`'],
    ),
    "an attribute that some have, with another value": (
        wanting([device("bare"), *sized(40)], wish(where=f'{A}.model == "a100"')),
        [f'change the condition on model to `"model" in {A} && {A}.model == "A100"`'],
    ),
    "a mistyped name with a bound that is too high": (
        wanting(sized(40), wish(where=memory_from("100Gi").replace("memory", "memry"))),
        [f"change the condition on memry to `{memory_from('40Gi')}`"],
    ),
    "a mistyped name with no near value": (
        wanting(sized(40), wish(where=f'{A}.modle.startsWith("H")')),
        [f'drop `{A}.modle.startsWith("H")`'],
    ),
    "an amount that is too large for the quota, and then for the node": (
        [PLUGIN, quota({f"requests.{GPU}": 6}), p(limits={GPU: 8})],
        [f"in container main, ask for 4 of {GPU}, not 8"],
    ),
    "a claim in place of a resource is not then edited": ([*ONE_GPU, p(limits={GPU: 2})], []),
    "nor is a resource in place of a claim": ([PLUGIN, device_class(), claim("c", wish(5)), p("c")], []),
    "a quota is raised only as far as the lowered amount": (
        [PLUGIN, quota({f"requests.{GPU}": 0}), p(limits={GPU: 8})],
        [
            f"in the ResourceQuota default/team, raise requests.{GPU} to 4, "
            f"and in container main, ask for 4 of {GPU}, not 8"
        ],
    ),
    "a NIC is no GPU": (
        [*NICS, device_class(), claim("c", wish()), p("c")],
        [],
    ),
    "nor for a class that does not exist": (
        [*NICS, claim("c", wish(of=DRIVER)), p("c")],
        [],
    ),
    "a GPU that has a fault": (wanting([device("gpu-0", taints=taint(f"{DRIVER}/xid"))], wish()), []),
    "a node whose disk is full": ([node(taints=taint("node.kubernetes.io/disk-pressure")), p()], []),
    "a node that is being removed": ([node(taints=taint("ToBeDeletedByClusterAutoscaler")), p()], []),
    "the last scrap of memory": (
        [node(), running("old", limits={"memory": "8000Mi"}), p(limits={"memory": "6Gi"})],
        ["delete pod default/old"],
    ),
    "more CPUs than any node has": (
        [node(), p(limits={"cpu": "500"})],
        ["in container main, ask for 8 of cpu, not 500"],
    ),
}


@pytest.mark.parametrize("name", EXACTLY)
def test_all_the_fixes(name):
    objects, expected = EXACTLY[name]
    assert [each.partition(" (fits on")[0] for each in fixes(*objects)] == expected


def test_a_class_with_no_devices_to_compare_is_described():
    [fix] = fixes(*wanting(sized(10), wish(of="gpu-big"), others=[device_class("gpu-big", "gpu.example.org")]))
    assert fix.endswith(
        "those of gpu have the driver gpu.example.com in place of gpu.example.org, memory 10Gi, model A100"
    )


NO_SHARING = {
    "in another namespace": ({"meta": {"namespace": "other"}}, {"meta": {"namespace": "other"}}, {}),
    "with a more important pod": ({}, {"priority": 9}, {}),
    "with a configuration of its own": ({}, {}, {"config": [{"opaque": {"driver": DRIVER, "parameters": {"a": 1}}}]}),
}


@pytest.mark.parametrize("name", NO_SHARING)
def test_a_claim_is_not_shared(name):
    held, holder, own = NO_SHARING[name]
    others = [holding("h", "gpu-0", reserved_for=["old"], **held), running("old", claims=["h"], **holder)]
    stuck = answer(*wanting(gpus(1), wish(), others=others, **own))
    assert stuck.reasons[0].code == "in-use"
    assert not any("share one claim" in each for each in stuck.reasons[0].fixes)


SERVED = {
    "one shared claim": ([*ONE_GPU, template("t", wish()), replicas(4, templates=["t"])], "w-1", ["all 3"]),
    "a lower count": ([PLUGIN, replicas(3, limits={GPU: 5})], "w-0", ["1 of the 3"]),
    "a toleration": ([node(taints=taint("batch")), replicas(3)], "w-0", ["all 3"]),
    "more than are tried": ([node(taints=taint("batch")), replicas(70)], "w-0", ["at least 64 of the 70"]),
    "within a quota": ([node(taints=taint("batch")), quota({"pods": 2}), replicas(3)], "w-0", ["2 of the 3"]),
    "a deletion": ([PLUGIN, running("old", limits=ALL), replicas(3, limits={GPU: 2})], "w-0", ["2 of the 3"]),
}


@pytest.mark.parametrize("name", SERVED)
def test_a_fix_says_how_many_replicas_it_serves(name):
    objects, first, expected = SERVED[name]
    assert [re.search("it serves (.*) waiting replicas", each)[1] for each in fixes(*objects, name=first)] == expected
    explained, plain = (kubedevice.plan(objects, explain=each).pods for each in (True, False))
    assert [(each.verdict, each.message) for each in explained] == [(each.verdict, each.message) for each in plain]


def containers(*counts):
    return [p(containers=[container(f"c{i}", limits={GPU: each}) for i, each in enumerate(counts)])]


SPLITS = {
    "one request": [claim("c", wish(4)), p("c")],
    "four requests": [claim("c", *[wish()] * 4), p("c")],
    "uneven requests": [claim("c", wish(3), wish()), p("c")],
    "two claims": [claim("c", wish(2)), claim("d", wish(2)), p("c", "d")],
    "alternatives": [claim("c", [wish(8), wish(2)], wish(2)), p("c")],
    "an extended resource": containers(4),
    "four containers": containers(1, 1, 1, 1),
}
FLEET = {"a": (2, 0), "b": (4, 4), "c": (4, 3), "d": (8, 6), "e": (4, 1), "f": (3, 0)}
"""Each node's devices, and how many of them are held."""


def nodes_in_order(*objects):
    return list(chain.from_iterable(each.nodes for each in answer(*objects).reasons))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("pair", ["ed", "dc", "cb", "bf", "fa"])
def test_the_nearest_miss_comes_first_however_the_requests_are_split(split, pair):
    objects = [device_class(extendedResourceName=GPU)]
    for name in sorted(pair):
        size, held = FLEET[name]
        objects += [node(name), resource_slice(gpus(size), name)]
        objects += [holding(f"{name}-{i}", f"gpu-{i}", pool=name) for i in range(held)]
    assert nodes_in_order(*objects, *SPLITS[split]) == list(pair)


@pytest.mark.parametrize("counts", [(4,), (2, 2)])
@pytest.mark.parametrize(("name", "order"), [("e", "ec"), ("f", "cf")])
def test_a_plugins_devices_are_ranked_as_a_drivers_are(counts, name, order):
    objects = [device_class(extendedResourceName=GPU), node("c"), resource_slice(gpus(4), "c")]
    objects.append(holding("h", "gpu-0", "gpu-1", "gpu-2", pool="c"))
    objects += [node(name, room={GPU: FLEET[name][0]}), running(f"on-{name}", name, limits={GPU: 1})]
    assert nodes_in_order(*objects, *containers(*counts)) == list(order)


def random_cluster(seed):
    """The objects, with the names of the pods that p may not have deleted."""
    dice = random.Random(seed)
    objects, kept, priority = [device_class()], set(), dice.choice([0, 5])
    for name in ("node-1", "node-2"):
        devices = [device(f"gpu-{i}", dice.choice([{}, {"model": "A100"}, {"model": "T4"}])) for i in range(4)]
        objects += [
            node(name, room={GPU: "4"}, taints=dice.choice([[], taint("batch")])),
            resource_slice(devices, name),
        ]
        for index in range(dice.randint(2, 4)):
            holder, rank = f"{name}-holder-{index}", dice.choice([0, 0, 5, 9])
            owner = dice.choice(
                [None, None, ("ReplicaSet", "web-aaa"), ("ReplicaSet", "db-aaa"), ("DaemonSet", "agent")]
            )
            kept |= {holder} if rank > priority or (owner and owner[1] != "db-aaa") else set()
            objects.append(holding(holder, f"gpu-{index}", pool=name, reserved_for=[holder]))
            limits = {GPU: 1, "cpu": dice.choice([1, 2])}
            objects.append(
                running(holder, name, meta=owner and owned(*owner), claims=[holder], limits=limits, priority=rank)
            )
    objects += dice.choice([[], [], [quota({f"requests.{GPU}": dice.randint(5, 9)})]])
    where = dice.choice([None, None, f'{A}.model == "A100"', f'{A}.modle == "t4"', f"{A}.shared"])
    objects.append(claim("c", *(wish(dice.randint(1, 3), where) for _ in range(dice.randint(1, 2)))))
    gates = dice.choice([[], [], [], [{"name": "example.com/own"}], [{"name": "kueue.x-k8s.io/admission"}]])
    spec = {"limits": {GPU: dice.randint(1, 5), "cpu": dice.randint(1, 6)}, "schedulingGates": gates}
    rank = {"apiVersion": "scheduling.k8s.io/v1", "value": priority, "preemptionPolicy": "Never"}
    objects += [manifest("PriorityClass", "own") | rank]
    return [*objects, p("c", meta=owned("ReplicaSet", "web-bbb"), priorityClassName="own", **spec)], kept, gates


def test_no_fix_breaks_a_rule_on_random_clusters(found):
    kinds = set()
    for seed in range(60):
        objects, kept, gates = random_cluster(seed)
        found.clear()
        answer(*objects)
        is_queued = any("kueue" in each["name"] for each in gates)
        for fix, without_a_step in found:
            steps, text = [each.kind for each in fix.changes], ", and ".join(each.text for each in fix.changes)
            kinds.update(steps)
            assert not [each for each in kept if each in text], (seed, text)
            assert not any(without_a_step), (seed, text)
            assert not {FixKind.GUARD_SELECTOR, FixKind.CORRECT_SELECTOR} & {*steps} or "drop `" not in text, seed
            assert len(re.findall(f"of {GPU}, not", text)) <= 1, (seed, text)
            assert not is_queued or not {FixKind.REMOVE_GATES, FixKind.DELETE_POD, FixKind.RELEASE_CLAIM} & {*steps}
    assert kinds >= {FixKind.DELETE_POD, FixKind.RELEASE_CLAIM, FixKind.REMOVE_GATES, FixKind.DROP_CONDITION}


@pytest.mark.parametrize(("least", "is_protected"), [(1, True), (0, False)])
def test_a_deletion_says_that_it_breaks_a_disruption_budget(least, is_protected):
    spec = {"minAvailable": least, "selector": {"matchLabels": {"app": "db"}}}
    budget = manifest("PodDisruptionBudget", "db", spec=spec) | {"apiVersion": "policy/v1"}
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    holder = running("db", meta={"labels": {"app": "db"}}, status=ready, limits=ALL)
    [fix] = fixes(PLUGIN, budget, holder, p(limits=ALL))
    assert fix.startswith("delete pod default/db")
    assert ("a PodDisruptionBudget protects pod default/db" in fix) is is_protected
