import pytest

import kubedevice
from tests.support.manifests import (
    claim,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    pod_spec,
    resource_slice,
    running,
    wish,
)
from tests.support.policies import GPU, asking, limit_range, priority_class, quota, replicas, runtime_class

NODE = node(room={GPU: "4"})
HIGH, VM = priority_class("high", 1000), runtime_class(nodeSelector={"vm": "yes"})
DEFAULTED = {"kubernetes.io/limit-ranger": f"LimitRanger plugin set: {GPU} request for container main"}
HELD = [
    device_class(),
    resource_slice(gpus(1)),
    holding("h", "gpu-0", reserved_for=["old"]),
    running("old", claims=["h"]),
]

CASES = {
    "a maximum that became the default": (
        [NODE, limit_range(max={GPU: 8}), asking()],
        "the LimitRange default/caps gives container main 8 by default, since a maximum is also the default",
        [f"set the {GPU} request and limit to 0", "ask for 4"],
    ),
    "a stored pod's default": (
        [
            NODE,
            limit_range(default={GPU: 8}),
            asking(limits={GPU: 8}, meta={"resourceVersion": "1", "annotations": DEFAULTED}),
        ],
        "the LimitRange default/caps gives container main 8 by default",
        ["limit to 0", "ask for 4"],
    ),
    "a runtime's selector cannot be dropped": (
        [NODE, VM, asking(runtimeClassName="kata")],
        "the RuntimeClass kata adds the selector on vm",
        ["do without the RuntimeClass kata"],
    ),
    "nor from a stored pod": (
        [NODE, VM, asking(runtimeClassName="kata", nodeSelector={"vm": "yes"}, meta={"resourceVersion": "1"})],
        "the RuntimeClass kata adds the selector on vm",
        ["do without the RuntimeClass kata"],
    ),
    "overhead": (
        [NODE, runtime_class(overhead={"cpu": 1}), asking({"cpu": 8}, runtimeClassName="kata")],
        "1 of cpu is overhead of the RuntimeClass kata",
        ["do without the RuntimeClass kata", "ask for 7 of cpu"],
    ),
    "no fix goes below a minimum": (
        [NODE, running("old", limits={"cpu": 7}), limit_range(min={"cpu": 2}), asking({"cpu": 3})],
        "pod default/old holds 7",
        ["delete pod default/old"],
    ),
    "no fix deletes another replica": ([NODE, replicas(2, limits={GPU: 4})], "pod default/w-0 holds 4", []),
    "a fix for quota must find a node too": (
        [NODE, quota({"pods": 0}), asking(limits={GPU: 5})],
        "the ResourceQuota default/team refuses the pod",
        [f"raise pods to 1, and in container main, ask for 4 of {GPU}"],
    ),
    "who uses the quota": (
        [NODE, quota({f"requests.{GPU}": 3}), running("old", limits={GPU: 2}), asking(limits={GPU: 2})],
        "pod default/old uses 2",
        [f"ask for 1 of {GPU}", f"raise requests.{GPU} to 4", "delete pod default/old"],
    ),
    "no fix is promised for another scheduler": ([NODE, asking(limits={GPU: 5}, schedulerName="other")], "wants 5", []),
    "preemption frees no device": (
        [NODE, *HELD, HIGH, claim("c", wish()), pod("new", ["c"], priorityClassName="high")],
        "preemption frees no DRA device, so priority 1000 does not help against default/old",
        ["share one claim with pod default/old", "release claim default/h"],
    ),
    "a class that never preempts": (
        [
            NODE,
            running("old", limits={GPU: 4}),
            HIGH | {"preemptionPolicy": "Never"},
            asking(limits={GPU: 1}, priorityClassName="high"),
        ],
        "since the PriorityClass high has preemptionPolicy: Never",
        ["delete pod default/old"],
    ),
    "a taint that is named after the resource": (
        [node(room={GPU: "4"}, taints=[{"key": GPU, "effect": "NoSchedule"}]), asking(limits={GPU: 1})],
        "ExtendedResourceToleration",
        ["tolerate the taint"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_object_behind_a_reason_and_every_fix(name):
    objects, says, fixes = CASES[name]
    [reason] = kubedevice.plan(objects, explain=True).pods[-1].reasons
    assert says in reason.message
    assert len(reason.fixes) == len(fixes), reason.fixes
    assert all(part in fix for part, fix in zip(fixes, reason.fixes, strict=True)), reason.fixes


def test_equals_get_no_note_on_preemption():
    [reason] = kubedevice.plan(NODE, HELD, claim("c", wish()), pod("new", ["c"]), explain=True).pods[-1].reasons
    assert reason.code == "in-use"
    assert "preempt" not in reason.message


def test_replicas_that_repel_each_other_can_be_told_to_only_prefer_that():
    term = {"labelSelector": {"matchLabels": {"app": "d"}}, "topologyKey": "zone"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    template = {"metadata": {"labels": {"app": "d"}}, "spec": pod_spec(affinity=affinity)}
    deployment = manifest(
        "Deployment", "d", spec={"replicas": 2, "selector": term["labelSelector"], "template": template}
    )
    _, second = kubedevice.plan([node(labels={"zone": "a"}), deployment], explain=True).pods
    assert second.reasons[0].fixes == ("make the pod's podAntiAffinity preferred, not required (fits on node-1)",)


@pytest.mark.parametrize(
    ("port", "fix"), [({}, "do without hostNetwork"), ({"hostPort": 80}, "do without hostNetwork and drop hostPort 80")]
)
def test_a_fix_for_a_host_port_names_all_that_takes_it(port, fix):
    containers = [{"name": "c", "image": "c", "ports": [{"containerPort": 80} | port]}]
    pods = [pod(name, hostNetwork=True, containers=containers) for name in "pq"]
    _, second = kubedevice.plan([node(), *pods], explain=True).pods
    assert second.reasons[0].fixes == (f"{fix} (fits on node-1)",)
