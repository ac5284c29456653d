import pytest

from kubedevice.analysis.lint import lint
from kubedevice.manifests.files import InputFile
from kubedevice.model.configuration import configuration_of
from kubedevice.model.releases import RELEASES
from tests.simulation.why.cases import BROKEN
from tests.support.manifests import (
    as_json,
    claim,
    device,
    device_class,
    gpus,
    manifest,
    pod,
    pod_spec,
    resource_slice,
    template,
    wish,
)


def using(request):
    container = {"name": "main", "image": "x", "resources": {"claims": [{"name": "c", "request": request}]}}
    return pod("p", ["c"], containers=[container])


CASES = {
    "a clean file needs no class or device": ([template("t", wish()), pod("p", templates=["t"])], []),
    "no pod is no mistake": ([device_class()], []),
    "a missing template": ([template("gpus", wish()), pod("p", templates=["gpu"])], [("reference", 'mean "gpus"')]),
    "a claim in another namespace": (
        [claim("c", wish(), meta={"namespace": "lab"}), pod("p", ["c"])],
        [("reference", "there is one in lab")],
    ),
    "a workload's reference": (
        [manifest("Job", "j", spec={"template": {"spec": pod_spec(["c"], restartPolicy="Never")}})],
        [("reference", "spec.template.spec.resourceClaims[0].resourceClaimName")],
    ),
    "a request that the claim lacks": ([claim("c", wish()), using("r1")], [("reference", "no such request")]),
    "a request that it has": ([claim("c", wish()), using("r0")], []),
    "a broken claim is not also missing": ([claim("c", wish("two")), pod("p", ["c"])], [("invalid", "count")]),
    "every mistake in one object": (
        [claim("c", wish(where="1 +"), wish(-1), wish(cuont=2), wish(tolerations=[{"operator": "Exists"}]))],
        [("invalid", "compilation"), ("invalid", "-1"), ("invalid", "cuont"), ("feature-gate", "DRADeviceTaints")],
    ),
    "a mistyped field is one mistake": ([claim("c", {"deviceClasName": "gpu"})], [("invalid", "deviceClassName")]),
    "a mistyped class": ([device_class(), claim("c", wish(of="gpus"))], [("reference", 'did you mean "gpu"')]),
    "a class that is simply elsewhere": ([device_class(), claim("c", wish(of="nic.example.com"))], []),
    "a sibling class": ([device_class("gpu.nvidia.com"), claim("c", wish(of="mig.nvidia.com"))], []),
    "a constant that cannot be parsed": (
        [claim("c", wish(where='quantity("10GB").isInteger()'))],
        [("selector", "10GB")],
    ),
    "a version that is gone": (
        [device_class() | {"apiVersion": "resource.k8s.io/v1alpha3"}],
        [("api-version", "does not have")],
    ),
    "a version that is off": ([device_class() | {"apiVersion": "resource.k8s.io/v1beta2"}], []),
    "admin access without the label": (
        [manifest("Namespace", "default"), claim("c", wish(adminAccess=True))],
        [("admin-access", "needs the label")],
    ),
    "too many devices": ([claim("c", wish(20), wish(20))], [("claim-limit", "40 devices")]),
    "a node name": ([claim("c", wish()), pod("p", ["c"], nodeName="n")], [("bypasses-scheduler", "nodeSelector")]),
    "clashing slices": (
        [resource_slice(gpus(1), of=2), resource_slice(gpus(1), name="twin", of=2)],
        [("invalid-pool", "duplicate device name gpu-0")],
    ),
    "a gate, once in each object": (
        [resource_slice([device(each, taints=[BROKEN]) for each in "ab"], on) for on in ("m", "n")],
        [("feature-gate", "DRADeviceTaints")] * 2,
    ),
    "a field whose gate the release lacks": (
        [resource_slice([device("a", nodeAllocatableResourceMappings={"cpu": {"allocationMultiplier": "2"}})])],
        [("feature-gate", "DRANodeAllocatableResources, which Kubernetes 1.34 does not have (1.36 does)")],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_findings(name):
    objects, expected = CASES[name]
    findings = lint(
        [InputFile("input.json", as_json(objects))], "default", configuration_of(RELEASES[34], assumed=())
    ).findings
    assert [each.code for each in findings] == [code for code, _ in expected], findings
    for finding, (_, words) in zip(findings, expected, strict=True):
        assert words in finding.message


def test_each_finding_has_its_file_and_line():
    text = as_json([pod("p", ["c"])])
    files = [InputFile("z.yaml", "a: b\n c: [\n"), InputFile("a.json", text)]
    findings = lint(files, "default", configuration_of(RELEASES[34], assumed=())).findings
    assert [each.file for each in findings] == ["z.yaml", "a.json"]
    assert findings[0].line == 2
    assert '"resourceClaimName": "c"' in text.splitlines()[findings[1].line - 1]
