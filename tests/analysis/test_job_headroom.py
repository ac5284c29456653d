import pytest

from tests.simulation.why.gangs.test_explainer import EXCLUSIVE, kueue, pool, queued, workers
from tests.support.gangs import RACK, SHARED, fleet, group, job, members, planned
from tests.support.jobs import GPU, gpu_nodes, jobset, pod_template, replicated, running_jobset
from tests.support.manifests import node, running
from tests.support.policies import priority_class, quota, replicas

IN_GROUP = {"schedulingGroup": {"podGroupName": "g"}}
APART = {"labelSelector": {"matchLabels": {"jobset.sigs.k8s.io/jobset-name": "train"}}, "topologyKey": "rack"}
APART = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}}
QUEUE = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}

CASES = {
    "a Job without a gang counts pods": ([*fleet(a=[3], b=[3], c=[3]), job(2)], {}, "7 pod"),
    "with --gang": ([*fleet(a=[3], b=[3], c=[3]), job(2)], {"gang": True}, "3 job"),
    "inside racks": ([*fleet(a=[3], b=[3], c=[3]), job(2)], {"within": "rack"}, "2 job"),
    "more than the first plan has": ([*fleet(a=[16]), jobset(workers(1, "a"), workers(1, "b"))], {}, "7 job"),
    "one that does not fit itself": ([*fleet(a=[1]), job(2)], {"gang": True}, "0 job"),
    "each copy is alone in its rack": ([*fleet(a=[8], b=[8], c=[8]), jobset(workers(2), meta=EXCLUSIVE)], {}, "2 job"),
    "a copy repels its own pods": ([*fleet(a=[8], b=[3]), jobset(workers(2, **APART))], {}, "2 job"),
    "each copy has its own PodGroup": (
        [*fleet(a=[3], b=[3], c=[3]), group(2, schedulingConstraints=RACK), jobset(workers(2, **IN_GROUP))],
        {},
        "2 job",
    ),
    "and its own group claim": ([*fleet(a=[3]), group(2, resourceClaims=SHARED), *members(2)], {}, "2 job"),
    "a name at its limit": ([*fleet(a=[8]), jobset(workers(2), name="n" * 51)], {}, "3 job"),
    "a ResourceQuota": ([*fleet(a=[8]), quota({"count/pods": "5"}), jobset(workers(2))], {}, "1 job"),
    "Kueue's quota": ([*kueue(12), *pool(a1x=16, a1y=16), queued(("w", 2, 2))], {}, "2 job"),
    "Kueue takes a Deployment's pods singly": (
        [*kueue(5), *pool(a1x=16), replicas(2, meta=QUEUE, limits={GPU: "1"})],
        {},
        "3 pod",
    ),
    "a job that runs": ([*gpu_nodes(*"aaaaaaa"), *running_jobset()], {}, "2 job"),
    "no copy preempts": (
        [
            *gpu_nodes("a", "a", "a"),
            running("low", "n0", limits={GPU: "8"}, priority=0),
            priority_class("high", 9),
            jobset(replicated("w", 1, pod_template(priorityClassName="high"))),
        ],
        {},
        "1 job",
    ),
}


@pytest.mark.parametrize(("objects", "options", "expected"), CASES.values(), ids=CASES)
def test_headroom(objects, options, expected):
    [room] = (each for each in planned(*objects, headroom=True, **options).headroom if each.name != "low")
    assert (f"{room.more} {room.unit}", room.exact) == (expected, True), room.limit


def test_what_is_undecided_promises_nothing():
    [room] = planned(node(), jobset(replicated(template=pod_template(0, schedulerName="x"))), headroom=True).headroom
    assert (room.more, room.exact, room.limit.code) == (0, False, "not-evaluated")
