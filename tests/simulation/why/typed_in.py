"""For each kind of fix, a pod named p that is stuck, the fix that `why` gives, and the objects once it is typed in."""

from typing import NamedTuple

from kubedevice.scheduling.candidate import FixKind
from tests.simulation.why.cases import BROKEN, NIC, NUMA, C, on_numa, sized, wanting
from tests.simulation.why.slow_claims import greedy_first
from tests.support import storage
from tests.support.manifests import (
    DRIVER,
    A,
    claim,
    device,
    device_class,
    gpus,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.policies import GPU, container, limit_range, priority_class, quota, replicas, runtime_class


class TypedIn(NamedTuple):
    kind: FixKind
    objects: list
    says: str
    edited: list = []
    """These take the place of the objects with their kind and name, or are added."""
    deleted: tuple[str, ...] = ()
    """The names of pods."""

    @property
    def is_refused_by_admission(self):
        has_policy = any(each["kind"] in ("ResourceQuota", "LimitRange") for each in self.objects)
        return has_policy or self.kind in (FixKind.CORRECT_CLASS_NAME, FixKind.DROP_OVERHEAD, FixKind.DROP_PRIORITY)


def p(*claims, **spec):
    return pod("p", claims, **spec)


def asks(*wishes, **fields):
    return [claim("c", *wishes, **fields)]


def memory_from(size):
    return f'{C}.memory.compareTo(quantity("{size}")) >= 0'


def spread(skew=1, otherwise="DoNotSchedule"):
    rule = {"maxSkew": skew, "topologyKey": "zone", "whenUnsatisfiable": otherwise, "labelSelector": WEB}
    return p(meta=IS_WEB, topologySpreadConstraints=[rule])


def with_port(name, **port):
    return pod(name, containers=[container(ports=[{"containerPort": 80} | port])])


def two_containers(first, second):
    return p(containers=[container("a", limits=first), container("b", limits=second)])


WEB, IS_WEB = {"matchLabels": {"app": "web"}}, {"labels": {"app": "web"}}
ZONED, PLUGIN = node(labels={"zone": "a"}), node(room={GPU: "4"})
ONE_GPU = [node(), device_class(), resource_slice(gpus(1))]
APART = {"labelSelector": WEB, "topologyKey": "zone"}
IN_ZONE_B = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SLICES = [device(f"mig-{i}", {"type": "mig"}, {"memory": "10Gi"}) for i in range(2)]
WHOLE = [device(f"gpu-{i}", {"type": "gpu"}, {"memory": "80Gi"}) for i in range(2)]
SERVING = {"limits": {GPU: 4}, "terminationGracePeriodSeconds": 0}
TAKEN = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
ONE_POD = ("ReadWriteOncePod",)


def of_type(name):
    found = device_class(name)
    found["spec"]["selectors"].append({"cel": {"expression": f'{A}.type == "{name}"'}})
    return found


TYPED_IN = {
    "fewer devices": TypedIn(FixKind.LOWER_COUNT, wanting(gpus(2), wish(4)), "ask for 2 devices", asks(wish(2))),
    "a smaller share": TypedIn(
        FixKind.LOWER_CAPACITY,
        wanting(NIC, wish(capacity={"bandwidth": "25G"})),
        "ask for 10G of bandwidth",
        asks(wish(capacity={"bandwidth": "10G"})),
    ),
    "a capacity's name": TypedIn(
        FixKind.CORRECT_CAPACITY,
        wanting(NIC, wish(capacity={"bandwith": "1G"})),
        "ask for bandwidth, not bandwith",
        asks(wish(capacity={"bandwidth": "1G"})),
    ),
    "no capacity": TypedIn(
        FixKind.DROP_CAPACITY, wanting(NIC, wish(capacity={"queues": "1"})), "do not ask for queues", asks(wish())
    ),
    "a device's taint": TypedIn(
        FixKind.TOLERATE_DEVICE_TAINT,
        wanting([device("gpu-0", taints=[BROKEN])], wish()),
        "tolerate the taint example.com/broken=ecc:NoSchedule",
        asks(wish(tolerations=[BROKEN])),
    ),
    "an attribute's name": TypedIn(
        FixKind.CORRECT_SELECTOR,
        wanting(sized(40), wish(where=f'{A}.modle == "A100"')),
        f"read `{A}.model` in place of",
        asks(wish(where=f'{A}.model == "A100"')),
    ),
    "a guard": TypedIn(
        FixKind.GUARD_SELECTOR,
        wanting([device("bare"), *sized(40)], wish(where=f'{A}.model == "A100"')),
        f'begin the selector with `"model" in {A} &&`',
        asks(wish(where=f'"model" in {A} && {A}.model == "A100"')),
    ),
    "a lower bound": TypedIn(
        FixKind.CHANGE_CONDITION,
        wanting(sized(40, 80), wish(where=memory_from("100Gi"))),
        f"to `{memory_from('80Gi')}`",
        asks(wish(where=memory_from("80Gi"))),
    ),
    "no condition": TypedIn(
        FixKind.DROP_CONDITION, wanting(sized(40), wish(where=f"{A}.shared")), f"drop `{A}.shared`", asks(wish())
    ),
    "a constraint's attribute": TypedIn(
        FixKind.CORRECT_CONSTRAINT,
        wanting(on_numa(0, 0), wish(2), constraints=[{"matchAttribute": f"{DRIVER}/nuna"}]),
        f"on {NUMA}",
        asks(wish(2), constraints=[{"matchAttribute": NUMA}]),
    ),
    "no constraint": TypedIn(
        FixKind.DROP_CONSTRAINT,
        wanting(on_numa(0, 1), wish(2), constraints=[{"matchAttribute": NUMA}]),
        "drop the constraint",
        asks(wish(2)),
    ),
    "one request less": TypedIn(
        FixKind.DROP_REQUEST, wanting(gpus(1), wish(), wish()), "drop request r1", asks(wish())
    ),
    "slices for GPUs": TypedIn(
        FixKind.OTHER_DEVICE_CLASS,
        [
            *(node(), resource_slice(SLICES), of_type("gpu"), of_type("mig")),
            *(node("node-2", unschedulable=True), resource_slice(WHOLE, "node-2"), *asks(wish(2)), p("c")),
        ],
        "use the device class mig (fits on node-1); the devices of mig are not those of gpu: "
        "they have memory 10Gi in place of 80Gi, type mig in place of gpu",
        asks(wish(2, of="mig")),
    ),
    "another pod's claim": TypedIn(
        FixKind.SHARE_CLAIM,
        [*ONE_GPU, claim("h", wish()), pod("old", ["h"]), *asks(wish()), p("c")],
        "set resourceClaimName: h",
        [p("h")],
    ),
    "one claim in place of a template": TypedIn(
        FixKind.SHARE_CLAIM,
        [*ONE_GPU, template("t", wish()), pod("old", templates=["t"]), p(templates=["t"])],
        "make one ResourceClaim",
        [claim("both", wish()), pod("old", ["both"]), p("both")],
    ),
    "a held claim": TypedIn(
        FixKind.RELEASE_CLAIM,
        [*ONE_GPU, claim("h", wish()), pod("old", ["h"]), *asks(wish()), p("c")],
        "release claim default/h (pod old)",
        deleted=("old",),
    ),
    "a pod that holds the devices": TypedIn(
        FixKind.DELETE_POD,
        [PLUGIN, pod("old", limits={GPU: 4}), p(limits={GPU: 4})],
        "delete pod default/old",
        deleted=("old",),
    ),
    "a pod that would come back": TypedIn(
        FixKind.DELETE_POD,
        [PLUGIN, replicas(1, **SERVING), p(limits={GPU: 4})],
        "the Deployment default/w creates its pod again, which may take the room back, so scale that down first",
        [replicas(0, **SERVING)],
    ),
    "a pod that uses the quota": TypedIn(
        FixKind.DELETE_POD, [node(), quota({"pods": 1}), pod("old"), p()], "delete pod default/old", deleted=("old",)
    ),
    "a pod that has the volume": TypedIn(
        FixKind.DELETE_POD,
        [node(), *storage.pair(modes=ONE_POD), storage.user("data", name="old"), storage.user("data", name="p")],
        "delete pod default/old",
        deleted=("old",),
    ),
    "a pod that is leaving": TypedIn(
        FixKind.WAIT_FOR_POD,
        [
            PLUGIN,
            running("old", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}, limits={GPU: 4}),
            p(limits={GPU: 4}),
        ],
        "wait until pod default/old (terminating) is gone",
        deleted=("old",),
    ),
    "a smaller amount": TypedIn(
        FixKind.LOWER_AMOUNT, [PLUGIN, p(limits={GPU: 8})], f"ask for 4 of {GPU}, not 8", [p(limits={GPU: 4})]
    ),
    "a resource's name": TypedIn(
        FixKind.OTHER_RESOURCE, [PLUGIN, p(limits={f"{GPU}s": 1})], f"ask for {GPU}, not", [p(limits={GPU: 1})]
    ),
    "a claim in place of a resource": TypedIn(
        FixKind.CLAIM_FOR_RESOURCE,
        [*ONE_GPU, p(limits={GPU: 1})],
        f"claim 1 device of the class gpu in place of {GPU}",
        [*asks(wish()), p("c")],
    ),
    "a resource in place of a claim": TypedIn(
        FixKind.RESOURCE_FOR_CLAIM,
        [PLUGIN, device_class(), *asks(wish(2)), p("c")],
        f"ask for 2 of {GPU} in place of claim c",
        [p(limits={GPU: 2})],
    ),
    "containers that add up": TypedIn(
        FixKind.DROP_RESOURCE,
        [node(room={GPU: "1"}), two_containers({GPU: 1}, {GPU: 1})],
        "in container a only",
        [two_containers({GPU: 1}, {})],
    ),
    "a node's taint": TypedIn(
        FixKind.TOLERATE_NODE_TAINT,
        [node(taints=[TAKEN]), p()],
        "tolerate the taint dedicated=batch:NoSchedule",
        [p(tolerations=[TAKEN])],
    ),
    "a cordon": TypedIn(FixKind.UNCORDON, [node(unschedulable=True), p()], "uncordon", [node(unschedulable=False)]),
    "a label's value": TypedIn(
        FixKind.CORRECT_NODE_SELECTOR,
        [node(labels={"pool": "large"}), p(nodeSelector={"pool": "lrage"})],
        "select pool=large",
        [p(nodeSelector={"pool": "large"})],
    ),
    "no node selector": TypedIn(FixKind.DROP_NODE_SELECTOR, [ZONED, p(nodeSelector={"zone": "b"})], "drop zone", [p()]),
    "no node affinity": TypedIn(
        FixKind.DROP_NODE_AFFINITY,
        [ZONED, p(affinity={"nodeAffinity": {REQUIRED: IN_ZONE_B}})],
        "drop the pod's node affinity",
        [p()],
    ),
    "no host port": TypedIn(
        FixKind.DROP_HOST_PORT,
        [node(), with_port("old", hostPort=80), with_port("p", hostPort=80)],
        "drop hostPort 80",
        [with_port("p")],
    ),
    "a preferred anti-affinity": TypedIn(
        FixKind.PREFER_POD_AFFINITY,
        [ZONED, pod("old", meta=IS_WEB), p(affinity={"podAntiAffinity": {REQUIRED: [APART]}})],
        "podAntiAffinity preferred",
        [p(affinity={"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": APART}]}})],
    ),
    "a larger skew": TypedIn(
        FixKind.RAISE_MAX_SKEW,
        [ZONED, node("node-2", {"zone": "b"}, taints=[TAKEN]), pod("old", meta=IS_WEB), spread()],
        "raise maxSkew for zone to 2",
        [spread(2)],
    ),
    "a spread that gives way": TypedIn(
        FixKind.SCHEDULE_ANYWAY, [node(), spread()], "ScheduleAnyway for zone", [spread(otherwise="ScheduleAnyway")]
    ),
    "a gate": TypedIn(
        FixKind.REMOVE_GATES, [node(), p(schedulingGates=[{"name": "example.com/hold"}])], "remove the", [p()]
    ),
    "a limit within the range": TypedIn(
        FixKind.STATE_AMOUNT,
        [node(), limit_range(max={"cpu": "2"}), p(limits={"cpu": "4"})],
        "limit to 2",
        [p(limits={"cpu": "2"})],
    ),
    "a larger quota": TypedIn(
        FixKind.RAISE_QUOTA, [node(), quota({"pods": 1}), pod("old"), p()], "raise pods to 2", [quota({"pods": 2})]
    ),
    "a PriorityClass's name": TypedIn(
        FixKind.CORRECT_CLASS_NAME,
        [node(), priority_class("urgent", 10), p(priorityClassName="urgnet")],
        "use the PriorityClass urgent",
        [p(priorityClassName="urgent")],
    ),
    "no RuntimeClass": TypedIn(
        FixKind.DROP_CLASS_NAME,
        [node(), runtime_class(nodeSelector={"vm": "yes"}), p(runtimeClassName="kata")],
        "do without the RuntimeClass kata",
        [p()],
    ),
    "no overhead": TypedIn(FixKind.DROP_OVERHEAD, [node(), p(overhead={"cpu": "1"})], "drop the pod's overhead", [p()]),
    "no priority": TypedIn(FixKind.DROP_PRIORITY, [node(), p(priority=7)], "leave the pod's priority", [p()]),
    "a quicker order": TypedIn(FixKind.REORDER_REQUESTS, greedy_first(), "as r1, r0", greedy_first((1, 0))[-2:]),
    "a quicker selector": TypedIn(
        FixKind.NARROW_SELECTOR,
        greedy_first(),
        f"add the selector `{A}.fast == false` to request r0",
        greedy_first(narrower=f"{A}.fast == false")[-2:],
    ),
}

FOR_SLOW_PODS = (FixKind.REORDER_REQUESTS, FixKind.NARROW_SELECTOR)
"""The pod fits without these, but the scheduler would time out."""
