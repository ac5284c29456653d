from dataclasses import replace

import pytest

import kubedevice
from kubedevice.model.configuration import configuration_of
from kubedevice.model.releases import RELEASES
from kubedevice.scheduling.profile import ScoringStrategy
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.explainer import Explainer
from tests.support.manifests import (
    device,
    device_class,
    gpus,
    holding,
    node,
    place,
    pod,
    resource_slice,
    scenario_of,
)
from tests.support.scheduling import outcome_of, scores_of

GPU, IMPLICIT = "example.com/gpu", "deviceclass.resource.kubernetes.io/gpu"
CLASS, ON = device_class(extendedResourceName=GPU), "DRAExtendedResource=true"


def decided(minor, gates, *objects):
    planner = Planner(replace(scenario_of(*objects), configuration=configuration_of(RELEASES[minor], gates)))
    [asking] = planner.scenario.pods
    outcome = place(planner, asking)
    return outcome, () if outcome.node else Explainer(planner.framework).reasons(asking, outcome)


@pytest.mark.parametrize(
    ("minor", "gates", "room", "resource", "says"),
    [
        (34, ON, {}, GPU, ""),
        (34, ON, {GPU: "0"}, GPU, "the node lists it at 0"),
        (35, ON, {GPU: "0"}, GPU, ""),
        (36, "", {GPU: "0"}, GPU, ""),
        (36, "", {GPU: "1"}, GPU, "1 allocatable"),
        (34, ON, {}, IMPLICIT, "no such implicit name in Kubernetes 1.34"),
        (35, "", {}, IMPLICIT, "DRAExtendedResource, which is off"),
        (35, ON, {}, IMPLICIT, ""),
        (36, "DRAExtendedResource=false", {}, GPU, "does not offer"),
    ],
)
def test_where_a_class_serves_the_resource(minor, gates, room, resource, says):
    objects = node(room=room), CLASS, resource_slice(gpus(2)), pod("p", limits={resource: 2})
    outcome, reasons = decided(minor, gates, *objects)
    assert bool(outcome.extended) == (not says)
    assert [says in each.message for each in reasons] == [True] * bool(says)


def asking(name, count, **fields):
    return {"name": name, "image": "x", "resources": {"limits": {GPU: count}}, **fields}


SIDECAR = asking("side", 1, restartPolicy="Always")


@pytest.mark.parametrize(
    ("minor", "init", "devices"),
    [
        (34, [asking("a", 1), asking("b", 2)], {"a": {0}, "b": {1, 2}, "main": {3}}),
        (35, [asking("a", 1)], {"a": {0}, "main": {0}}),
        (35, [asking("a", 2), asking("b", 3)], {"a": {0, 1, 2}, "b": {0, 1, 2}, "main": {2}}),
        (35, [asking("a", 1), SIDECAR, asking("b", 2)], {"a": {0}, "side": {0}, "b": {1, 2}, "main": {2}}),
    ],
)
def test_init_containers_reuse_devices(minor, init, devices):
    asker = pod("new", initContainers=init, containers=[asking("main", 1)])
    outcome = outcome_of(node(), CLASS, resource_slice(gpus(4)), asker, release=RELEASES[minor])
    results, found = outcome.allocations["extended-resources"].devices.results, {}
    for mapping in outcome.extended.mappings:
        given = {int(each.device[-1]) for each in results if each.request == mapping.request_name}
        found[mapping.container_name] = found.get(mapping.container_name, set()) | given
    assert found == devices


@pytest.mark.parametrize(("minor", "scores"), [(34, [0, 0, 50]), (35, [25, 75, 50])])
def test_the_devices_of_a_class_count_in_scores(minor, scores):
    nodes = node("a"), node("b"), node("c", room={GPU: "2"})
    slices = resource_slice(gpus(4), "a"), resource_slice(gpus(4), "b"), resource_slice(gpus(4), "b", driver="x.io")
    objects = *nodes, CLASS, *slices, holding("h", "gpu-0", "gpu-1", pool="b"), pod("new", limits={GPU: 1})
    strategy = ScoringStrategy("MostAllocated", ((GPU, 1),))
    assert scores_of("NodeResourcesFit", *objects, scoring_strategy=strategy, release=RELEASES[minor]) == scores


@pytest.mark.parametrize("asked", [GPU, IMPLICIT])
@pytest.mark.parametrize("limited", [GPU, IMPLICIT])
def test_a_quota_counts_the_devices_once_under_each_name(asked, limited):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    pods = (pod(name, limits={asked: 1}) for name in "abc")
    objects = node(), CLASS, resource_slice(gpus(4)), quota | {"spec": {"hard": {f"requests.{limited}": "2"}}}, *pods
    assert [each.fits for each in kubedevice.plan(*objects, release="1.36").pods] == [True, True, False]


def sharing(capacity="shares", **metadata):
    served = device_class(extendedResourceName=GPU, extendedResourceRequest={"capacity": {"requests": {capacity: 10}}})
    card = device("gpu-0", capacity={"shares": 25}, allowMultipleAllocations=True)
    return node(), served | {"metadata": served["metadata"] | metadata}, resource_slice([card])


FITS, NO = "fits", "does-not-fit"


@pytest.mark.parametrize(
    ("objects", "is_on", "verdicts"),
    [
        (sharing(), True, [FITS, FITS, NO]),
        (sharing("unpublished"), True, [NO, NO, NO]),
        (sharing(), False, [FITS, NO, NO]),
        (sharing(resourceVersion="1"), False, ["undecided"] * 3),
    ],
)
def test_a_class_may_ask_a_share_for_each_unit(objects, is_on, verdicts):
    pods, gates = (pod(name, limits={GPU: 1}) for name in "abc"), f"DRAExtendedResourceCapacity={is_on}"
    found = kubedevice.plan(*objects, *pods, release="1.38", feature_gates=gates, explain=True)
    assert [each.verdict for each in found.pods] == verdicts
