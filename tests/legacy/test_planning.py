"""`plan`, `why`, `lint` and `run` on manifests of 1.30 and 1.31."""

import json

import pytest

from kubedevice import plan
from kubedevice.analysis.inputs import gather
from kubedevice.analysis.lint import lint
from kubedevice.cel import check_selector
from kubedevice.cluster.legacy import split_off_legacy
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.sources import files_of
from kubedevice.model.configuration import configuration_of
from kubedevice.model.problems import InputError
from kubedevice.model.releases import RELEASES
from tests.support import structured
from tests.support.structured import CASES, INVALID, alpha, claim, node, pod, requests, resource_class, resource_slice

DRIVER = "gpu.example.com"
BASE = [node("far"), resource_class("gpu", DRIVER), resource_slice("s", DRIVER, "far")]


def asking(name, *selectors, **fields):
    parameters = alpha("ResourceClaimParameters", name, driverRequests=[requests(DRIVER, *selectors)], **fields)
    return [parameters, claim(name, "gpu", name), pod(name, resourceClaimName=name)]


def devices(planned):
    return [each.device for allocation in planned.allocations.values() for each in allocation.devices.results] or None


def test_plan_gives_the_devices_that_kubernetes_gives():
    planned = plan(*structured.everything(), explain=True).pods
    assert {each.name: devices(each) for each in planned} == {name: case.devices for name, case in CASES.items()}
    assert all(each.reasons for each in planned if not each.fits)


@pytest.mark.parametrize(("raw", "complaint"), INVALID)
def test_what_the_api_server_refuses_is_refused(raw, complaint):
    with pytest.raises(InputError) as refusal:
        plan([raw])
    assert complaint in str(refusal.value)


@pytest.mark.parametrize(("selector", "fits"), [("1 / 0 == 1", False), ("1 < 2", True), (".attributes.bool.ecc", True)])
def test_an_odd_selector_still_follows_the_rules_of_1_30(selector, fits):
    assert plan(BASE, asking("p", selector)).pods[0].verdict == ("fits" if fits else "does-not-fit")


def test_each_release_keeps_to_its_own_cel_environment():
    assert "undeclared reference to 'attributes'" in check_selector("attributes.int.index == 1")


@pytest.mark.parametrize(
    ("selector", "words"),
    [
        ("attributes.int.indx == 1", "no device has attributes.int.indx; did you mean attributes.int.index?"),
        ('attributes.string.index == "1"', "did you mean attributes.int.index?"),
        ("attributes.intslice.links[0] == 3", '"links" in attributes.intslice &&'),
        ('attributes.quantity.memory.isGreaterThan(quantity("1Ti"))', "the largest is 80Gi"),
        ("attributes.int.index > 5 && attributes.bool.ecc", "attributes.int.index >= 1"),
    ],
)
def test_why_speaks_in_the_terms_of_the_selector(selector, words):
    [planned] = plan(BASE, asking("p", selector), explain=True).pods
    said = " ".join(text for each in planned.reasons for text in (each.message, *each.fixes, *each.details))
    assert planned.verdict == "does-not-fit"
    assert words in said
    assert "device.attributes" not in said


def test_an_error_rules_out_only_its_node_and_only_while_the_device_is_free():
    links, other = "attributes.intslice.links[0] == 3", {"b.large": structured.INSTANCES["b.large"]}
    pods = [*asking("first", links), *asking("second", links), *asking("any", "true"), *asking("third", links)]
    planned = plan(BASE, [node("near"), resource_slice("t", DRIVER, "near", other)], pods).pods
    assert [each.node for each in planned] == ["near", "", "far", "far"]


@pytest.mark.parametrize("shareable", [True, False])
def test_only_a_shareable_claim_takes_a_second_pod(shareable):
    _, second = plan(BASE, asking("p", "true", shareable=shareable), pod("q", resourceClaimName="p")).pods
    assert second.fits == shareable
    assert shareable or "is not shareable, and p has it" in second.message


def test_a_dump_keeps_its_allocations():
    data = {"nodeName": "far", "results": [{"namedResources": {"name": "a.small"}}]}
    allocation = {"resourceHandles": [{"driverName": DRIVER, "structuredData": data}]}
    held = claim("held", "gpu") | {"status": {"driverName": DRIVER, "allocation": allocation}}
    planned = plan(BASE, held, asking("p", "true"), pod("q", resourceClaimName="held")).pods
    assert list(map(devices, planned)) == [["b.large"], ["a.small"]]


CLASSIC = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "ResourceClaim", "metadata": {"name": "c"}}


@pytest.mark.parametrize(
    "objects",
    [
        [resource_class("old", DRIVER, structuredParameters=False), claim("c", "old")],
        [CLASSIC | {"spec": {"controller": DRIVER}}],
    ],
)
def test_a_classic_claim_is_said_to_be_its_controllers(objects):
    [planned] = plan(BASE, objects, pod("p", resourceClaimName="c"), explain=True).pods
    assert f"left to the control-plane controller of {DRIVER}" in planned.reasons[0].message


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_later_versions_lack_the_classic_fields(version):
    with pytest.raises(InputError, match=r"spec.controller: unknown field; only Kubernetes 1\.31"):
        plan(CLASSIC | {"apiVersion": f"resource.k8s.io/{version}", "spec": {"controller": DRIVER}})


def test_lint_follows_references_and_reads_selectors():
    objects = [*BASE, *asking("p", 'attributes.quantity.memory == quantity("1GB")'), claim("c", "gpus", "absent")]
    file = InputFile("input.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    report = lint([file], "default", configuration_of(RELEASES[30], assumed=()))
    findings, warnings = report.findings, report.warnings
    assert sorted(each.code for each in findings if each.code != "feature-gate") == ["reference", "selector"]
    assert any('did you mean "gpu"' in each.message for each in warnings)


def test_run_takes_named_selectors_and_dotted_names_through_to_a_driver(shell):
    near = [
        resource_class("gpu", DRIVER),
        resource_class("dotted", "d"),
        resource_slice("s", "d", "node-1"),
        claim("d", "dotted"),
    ]
    objects = [
        *near,
        pod("d", resourceClaimName="d"),
        *asking("p", 'attributes.int.index == 2 && attributes.version["driver-version"].major() == 1'),
    ]
    pods = shell.pods("run", "--driver", "fake", "-f", shell.manifests(*objects))
    given = {name: each["allocations"]["it"]["devices"]["results"][0]["device"] for name, each in pods.items()}
    assert given == {"d": "a.small", "p": "gpu-2"}


def test_a_twin_of_1_30_holds_the_dumps_own_objects():
    inputs = gather(files_of([BASE, asking("p", "true")]), None, None)
    scenario, objects = split_off_legacy(inputs.scenario(), inputs.untranslated, RELEASES[30])
    assert not scenario.claims
    assert {(each["apiVersion"], each["kind"]) for each in objects} == {
        (structured.V1ALPHA2, f"Resource{kind}") for kind in ("Class", "Slice", "Claim", "ClaimParameters")
    }
    with pytest.raises(InputError, match=r"Kubernetes 1\.31 does not have it"):
        split_off_legacy(scenario, inputs.untranslated, RELEASES[31])
