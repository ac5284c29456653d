import pytest

import kubedevice
from tests.support.jobs import jobset, pod_template, replicated
from tests.support.kueue import HOST, QUEUED, K, asking, cluster_queue, flavor, job, local_queue, racks

CLUSTER = [*racks(a=[8, 8]), local_queue(), cluster_queue(), *flavor(levels=("rack", HOST))]
REQUIRED = {"annotations": {K + "podset-required-topology": "rack"}}
ON_THE_JOB = replicated() | {"template": replicated()["template"] | {"metadata": REQUIRED}}
IN_A_GROUP = pod_template() | {"metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}}}


@pytest.mark.parametrize("options", [{}, {"gang": True}])
@pytest.mark.parametrize(
    ("workload", "says"),
    [
        (job(2, asking(required_topology="rack")), None),
        (job(2, meta=QUEUED | REQUIRED), "Kueue reads it on the pod template"),
        (jobset(ON_THE_JOB, meta=QUEUED), "Kueue reads it on the pod template"),
        (job(2, asking(required_topology="rack"), meta={}), "no queue of Kueue's manages its pods"),
        (job(2, asking(require_topology="rack")), 'podset-required-topology"?'),
        (job(2, IN_A_GROUP, meta={}), "its pods lack `schedulerName: volcano`"),
    ],
)
def test_plan_warns_once(workload, says, options):
    warnings = [each for each in kubedevice.plan([*CLUSTER, workload], **options).warnings if "no effect" in each]
    assert [each.endswith(says) for each in warnings] == ([True] if says else [])
