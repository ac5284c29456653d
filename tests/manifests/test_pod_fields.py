import pytest

from kubedevice.manifests.pod_fields import unknown_pod_fields
from tests.model.objects import CONTAINER, cron_job, deployment, manifest, pod

UNKNOWN_FIELDS = [
    (pod(resourceClaim=[]), 'spec.resourceClaim: unknown field; did you mean "resourceClaims"?', True),
    (
        pod(containers=[CONTAINER | {"claims": []}]),
        'spec.containers[0].claims: unknown field; it belongs under "resources"',
        True,
    ),
    (deployment(tolerations=[]), 'spec.tolerations: unknown field; it belongs under "template.spec"', True),
    (
        cron_job({"nodeselector": {}}),
        'spec.jobTemplate.spec.template.spec.nodeselector: unknown field; did you mean "nodeSelector"?',
        True,
    ),
    (manifest("v1", "Node", {"capacity": {}}), 'spec.capacity: unknown field; it belongs under "status"', True),
    (
        pod(volumes=[{"name": "a", "persistentVolumeClaim": {"claimname": "a"}}]),
        'spec.volumes[0].persistentVolumeClaim.claimname: unknown field; did you mean "claimName"?',
        True,
    ),
    (
        deployment(strategy={"maxSurge": 1}),
        'spec.strategy.maxSurge: unknown field; it belongs under "rollingUpdate"',
        True,
    ),
    (pod(claimName="a"), "spec.claimName: unknown field; it belongs elsewhere", True),
    (pod(quantumMode=True), "spec.quantumMode: unknown field", False),
]


@pytest.mark.parametrize(("raw", "message", "is_mistake"), UNKNOWN_FIELDS)
def test_stray(raw, message, is_mistake):
    assert [(str(each.problem), each.is_mistake) for each in unknown_pod_fields(raw)] == [(message, is_mistake)]


def test_fields_that_we_do_not_read_are_no_strays():
    assert unknown_pod_fields(pod(hostname="a", containers=[CONTAINER | {"resizePolicy": [], "envFrom": []}])) == []
