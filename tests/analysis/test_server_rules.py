"""How `lint` and `plan` apply the API server's rules: to new and to stored objects, by release, and in large input."""

import json

import pytest

import kubedevice
from kubedevice.analysis.lint import lint
from kubedevice.manifests.files import InputFile
from kubedevice.model.configuration import configuration_of
from kubedevice.model.problems import InputError
from kubedevice.model.releases import RELEASES
from tests.model.objects import CONTAINER, as_list, deployment, job, pod


def linted(raw, minor=34, **file):
    report = lint(
        [InputFile("in.json", json.dumps(raw), **file)], "default", configuration_of(RELEASES[minor], assumed=())
    )
    return [each.message for each in report.findings if each.code == "invalid"], [x.message for x in report.warnings]


def with_metadata(raw, **fields):
    return raw | {"metadata": raw["metadata"] | fields}


def stateful_set(pod_spec):
    return deployment(pod_spec) | {"kind": "StatefulSet"}


def asking(**resources):
    return {"containers": [CONTAINER | {"resources": resources}]}


ODD_VALUE = {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["a b"]}]}
REFUSED_IF_NEW = {
    "selector": (deployment(selector={"matchLabels": {"app": "other"}}), "`selector` does not match"),
    "GPU of the whole pod": (pod(resources={"limits": {"a.com/gpu": 1}}), "belongs under a container's resources"),
    "job that restarts": (job(template=deployment()["spec"]["template"]), "restartPolicy: Required value"),
    "no image": (pod(containers=[{"name": "a"}]), "image: Required value"),
    "finalizer": (with_metadata(pod(), finalizers=["a b"]), "metadata.finalizers"),
    "annotations": (with_metadata(pod(), annotations={"a": "b" * 2**18}), "metadata.annotations: Too long"),
    "value in a selector": (
        pod(
            affinity={
                "podAntiAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "a", "labelSelector": ODD_VALUE}]
                }
            }
        ),
        "values[0]",
    ),
    "template of a StatefulSet": (stateful_set(asking(limits={"gpu": 1})), "limits[gpu]"),
}


@pytest.mark.parametrize(("raw", "text"), REFUSED_IF_NEW.values(), ids=REFUSED_IF_NEW)
@pytest.mark.parametrize("wrap", [dict, as_list], ids=["alone", "in a list"])
def test_a_new_object_is_refused_and_a_stored_one_opens(raw, text, wrap):
    errors, _ = linted(wrap(raw))
    assert text in errors[0]
    with pytest.raises(InputError):
        kubedevice.plan(wrap(raw))
    stored = wrap(with_metadata(raw, resourceVersion="1"))
    errors, warnings = linted(stored)
    assert (errors, text in warnings[0]) == ([], True)
    assert kubedevice.plan(stored).pods


UNCREATABLE = {
    "requests above the pod's limit": asking(requests={"cpu": 2}) | {"resources": {"limits": {"cpu": 1}}},
    "a gate and a node": {"nodeName": "node-1", "schedulingGates": [{"name": "a"}]},
    "space in an image": {"containers": [{"name": "a", "image": "app "}]},
}


@pytest.mark.parametrize("spec", UNCREATABLE.values(), ids=UNCREATABLE)
def test_a_template_may_be_stored_though_its_pods_are_refused(spec):
    assert len(linted(pod(**spec))[0]) == 1
    errors, [warning] = linted(deployment(spec))
    assert (errors, "none of its pods" in warning) == ([], True)
    for raw in (pod(**spec), deployment(spec)):
        assert [each.verdict for each in kubedevice.plan(raw).pods] == ["does-not-fit"]


def test_an_old_stateful_set_with_an_invalid_template_gets_no_pods():
    stored = with_metadata(stateful_set(asking(limits={"cpu": 1}, requests={"cpu": 2})), resourceVersion="1")
    [answer] = kubedevice.plan(stored, explain=True).to_dict()["pods"]
    assert [each["code"] for each in answer["reasons"]] == ["invalid-pod"]


BY_RELEASE = {
    "source": (pod(resourceClaims=[{"name": "a", "source": {"resourceClaimName": "a"}}]), [30]),
    "restart policy": (pod(containers=[CONTAINER | {"restartPolicy": "Never"}]), [34, 35]),
    "unknown restart policy": (pod(containers=[CONTAINER | {"restartPolicy": "never"}]), [34]),
}


@pytest.mark.parametrize(("raw", "taken_by"), BY_RELEASE.values(), ids=BY_RELEASE)
def test_the_release_decides(raw, taken_by):
    assert [minor for minor in (30, 31, 34, 35) if not linted(as_list(raw), minor)[0]] == taken_by


def test_a_kustomization_may_add_the_selector():
    errors, [warning] = linted(deployment(selector=None), labels_may_change=True)
    assert (errors, "spec.selector: Required value" in warning) == ([], True)
