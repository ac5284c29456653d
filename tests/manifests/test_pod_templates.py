import json

import pytest

from kubedevice.analysis.lint import lint
from kubedevice.manifests.files import InputFile
from kubedevice.model.configuration import configuration_of
from kubedevice.model.releases import DEFAULT_RELEASE
from tests.model.objects import CONTAINER, errors, manifest, pod

HALF_A_GPU = {"containers": [CONTAINER | {"resources": {"limits": {"a.com/gpu": "500m"}}}]}
LIMIT = "containers[0].resources.limits[a.com/gpu]"


def custom(spec, api_version="example.com/v1", **metadata):
    return manifest(api_version, "Custom", spec, **metadata)


def holding(spec, **metadata):
    return custom({"template": {"spec": spec}}, **metadata)


REFUSED = {
    "JobSet": (
        custom({"replicatedJobs": [{"template": {"spec": {"template": {"spec": HALF_A_GPU}}}}]}),
        f"spec.replicatedJobs[0].template.spec.template.spec.{LIMIT}",
    ),
    "LeaderWorkerSet": (custom({"workerTemplate": {"spec": HALF_A_GPU}}), f"spec.workerTemplate.spec.{LIMIT}"),
    "a spec without a template": (custom({"podSpec": HALF_A_GPU}), f"spec.podSpec.{LIMIT}"),
    "KServe": (custom({"predictor": HALF_A_GPU | {"minReplicas": 1}}), f"spec.predictor.{LIMIT}"),
    "a template without containers": (
        custom({"podTemplate": {"spec": {"tolerations": [{"operator": "exists", "key": "a"}]}}}),
        "spec.podTemplate.spec.tolerations[0].operator",
    ),
    "misspelled": (holding(pod(nodeselector={})["spec"]), "spec.template.spec.nodeselector"),
    "misplaced": (holding({"containers": [{"limits": {}}]}), "spec.template.spec.containers[0].limits"),
    "wrong type": (holding(pod(nodeSelector={"a": True})["spec"]), "spec.template.spec.nodeSelector[a]"),
    "empty": (holding(pod(runtimeClassName="")["spec"]), "spec.template.spec.runtimeClassName"),
    "PodTemplate": (
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "a"}, "template": {"spec": HALF_A_GPU}},
        f"template.spec.{LIMIT}",
    ),
    "ReplicationController": (
        manifest("v1", "ReplicationController", {"selector": {"a": "b"}, "template": {"spec": pod()["spec"]}}),
        "spec.template.metadata.labels",
    ),
}
PATTERN = {"containers": [{"name": "*", "resources": {"limits": {"memory": "?*"}}}]}
ACCEPTED = {
    "no name, image or port": holding({"containers": [{"ports": [{"name": "web"}]}, {}]}),
    "no containers": custom({"podTemplate": {"spec": {"nodeSelector": {"a": "b"}}}}),
    "an operator's own fields": holding(pod(containerConcurrency=1, timeoutSeconds=5)["spec"]),
    "a mount of the operator's volume": holding({"containers": [{"volumeMounts": [{"name": "a", "mountPath": "/"}]}]}),
    "placeholders": holding({"containers": [{"name": "${NAME}", "resources": {"limits": {"cpu": "{{cpus}}"}}}]}),
    "Prometheus": custom({"containers": [{"name": "a"}], "resources": {"limits": {"ephemeral-storage": "1Gi"}}}),
    "containers of another shape": custom({"containers": [{"resources": [{"cpu": 1}]}]}),
    "a policy": custom({"mutate": {"template": {"spec": PATTERN}}}, "kyverno.io/v1"),
    "a chart's values": custom({"values": {"template": {"spec": PATTERN}}}),
    "stored": holding(HALF_A_GPU, resourceVersion="1"),
}


@pytest.mark.parametrize(("raw", "field"), REFUSED.values(), ids=REFUSED)
def test_refused(raw, field):
    assert [each.split(": ")[2] for each in errors(raw)] == [field]


@pytest.mark.parametrize("raw", ACCEPTED.values(), ids=ACCEPTED)
def test_accepted(raw):
    assert errors(raw) == []


UNKNOWN_KIND = """\
apiVersion: example.com/v1
kind: Workers
metadata: {name: ray}
spec:
  workerGroupSpecs:
  - template:
      spec:
        containers:
        - resources:
            claims: [{name: gpu}]
        resourceClaims:
        - name: gpu
          resourceClaimTemplateName: typo
        topologySpreadConstraints:
        - topologyKey: zone
          maxSkew: 0
          whenUnsatisfiable: DoNotSchedule
"""


def findings(text):
    return [
        (each.line, each.code)
        for each in lint([InputFile("in", text)], "default", configuration_of(DEFAULT_RELEASE, assumed=())).findings
    ]


def test_lint_gives_the_lines_of_values_and_references():
    assert findings(UNKNOWN_KIND) == [(13, "reference"), (16, "invalid")]


def test_lint_does_not_look_for_what_is_named_later_or_elsewhere():
    assert findings(UNKNOWN_KIND.replace("typo", "$(TEMPLATE)")) == [(16, "invalid")]
    assert findings(UNKNOWN_KIND.replace("Workers", "ClusterTrainingRuntime")) == [(16, "invalid")]


def test_lint_holds_a_template_to_the_release():
    entries = [{"name": "a", "source": {"resourceClaimName": "a"}}]
    assert (1, "invalid") in findings(json.dumps(holding(pod(resourceClaims=entries)["spec"])))
