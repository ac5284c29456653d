import pytest

from kubedevice.model.core import TopologySpreadConstraint
from tests.support.manifests import manifest, node, pod, pod_spec, running
from tests.support.random_placement import HOST, ZONE
from tests.support.scheduling import fitting, owned_by, scores_of

WEB = {"app": "web"}
NODES = [
    node("a", {HOST: "a", ZONE: "1", "disk": "ssd"}),
    node("b", {HOST: "b", ZONE: "1"}),
    node("c", {HOST: "c", ZONE: "2", "disk": "ssd"}),
    node("d", {HOST: "d"}),
]
TAINTED = node("e", {HOST: "e", ZONE: "3"}, taints=[{"key": "x", "effect": "NoSchedule"}])


def web(nodes, **meta):
    """A pod on each of those nodes."""
    return [running(f"web-{index}", on, meta={"labels": WEB} | meta) for index, on in enumerate(nodes)]


def over(key=ZONE, skew=1, when="DoNotSchedule", **fields):
    return {
        "maxSkew": skew,
        "topologyKey": key,
        "whenUnsatisfiable": when,
        "labelSelector": {"matchLabels": WEB},
    } | fields


def new(*constraints, meta=None, **spec):
    meta = {"labels": WEB | {"version": "2"}} | (meta or {})
    return pod("new", meta=meta, topologySpreadConstraints=list(constraints), **spec)


SSD = {"nodeSelector": {"disk": "ssd"}}
FILTERS = {
    "a node needs the label": ([], new(over()), "a b c"),
    "the fuller zone": (web("a"), new(over()), "c"),
    "a wider skew": (web("a"), new(over(skew=2)), "a b c"),
    "by host": (web("abc"), new(over(HOST)), "d"),
    "a node that lacks another key is no domain": (web("abc"), new(over(HOST), over(skew=9)), "a b c"),
    "a pod that does not match itself": (web("a"), new(over(), meta={"labels": {}}), "a b c"),
    "another namespace": (web("a", namespace="other"), new(over()), "a b c"),
    "a pod that is being deleted": (web("a", deletionTimestamp="2024-01-01T00:00:00Z"), new(over()), "a b c"),
    "an empty selector counts no pod": (web("aa"), new(over(labelSelector={})), "a b c"),
    "matchLabelKeys": (web("a"), new(over(matchLabelKeys=["version"])), "a b c"),
    "enough domains": (web("ac"), new(over(minDomains=2)), "a b c"),
    "too few domains": (web("ac"), new(over(minDomains=3)), ""),
    "pods on nodes that it does not select": (web("b"), new(over(), **SSD), "a c"),
    "nodeAffinityPolicy": (web("b"), new(over(nodeAffinityPolicy="Ignore"), **SSD), "c"),
    "a tainted domain": ([TAINTED, *web("ac")], new(over()), ""),
    "nodeTaintsPolicy": ([TAINTED, *web("ac")], new(over(nodeTaintsPolicy="Honor")), "a b c"),
}


@pytest.mark.parametrize(("others", "asked", "nodes"), FILTERS.values(), ids=FILTERS)
def test_filter(others, asked, nodes):
    assert fitting(*NODES, *others, asked) == nodes


def workload(kind):
    template = {"metadata": {"labels": WEB}, "spec": pod_spec()}
    return manifest(kind, "owner", spec={"replicas": 0, "selector": {"matchLabels": WEB}, "template": template})


def service(**selector):
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": selector}}


SOFT, BY_DEFAULT, NONE = "ScheduleAnyway", [30, 92, 138, 200], [0, 0, 0, 0]
LISTED = {"default_constraints": (TopologySpreadConstraint(1, ZONE, SOFT, match_label_keys=("version",)),)}
SCORES = {
    "by zone": ([], new(over(when=SOFT)), {}, [0, 0, 200, 0]),
    "a wider skew flattens the scores": ([], new(over(skew=5, when=SOFT)), {}, [114, 114, 200, 0]),
    "by host": ([], new(over(HOST, when=SOFT)), {}, [0, 200, 200, 200]),
    "a lone pod is not spread": ([], new(), {}, NONE),
    "a ReplicaSet's": ([workload("ReplicaSet")], new(meta=owned_by("ReplicaSet")), {}, BY_DEFAULT),
    "a StatefulSet's": ([workload("StatefulSet")], new(meta=owned_by("StatefulSet")), {}, BY_DEFAULT),
    "a Job's is not": ([], new(meta=owned_by("Job", api_version="batch/v1")), {}, NONE),
    "nor that of another group's StatefulSet": ([], new(meta=owned_by("StatefulSet", api_version="x.io/v1")), {}, NONE),
    "a Service's": ([service(**WEB)], new(), {}, BY_DEFAULT),
    "a Service of other pods": ([service(app="db")], new(), {}, NONE),
    "a constraint replaces the defaults": ([service(**WEB)], new(over(HOST, skew=9)), {}, NONE),
    "the profile's, whose matchLabelKeys do nothing": ([service(**WEB)], new(), LISTED, [0, 0, 200, 0]),
    "a profile with none": ([service(**WEB)], new(), {"default_constraints": ()}, NONE),
}


@pytest.mark.parametrize(("others", "asked", "profile", "scores"), SCORES.values(), ids=SCORES)
def test_score(others, asked, profile, scores):
    assert scores_of("PodTopologySpread", *NODES, *web("aa"), *others, asked, **profile) == scores
