import re

import pytest

from kubedevice.cluster.kubelet_config import VERIFICATION, parse_kubelet_config
from kubedevice.manifests.files import decode_file
from kubedevice.model.problems import InputError
from kubedevice.model.releases import RELEASES
from kubedevice.wire.traces import Destination

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
GATE = "featureGates: {KubeletEnsureSecretPulledImages: true}\n"
POLICY, ALLOWLIST = "imagePullCredentialsVerificationPolicy", "preloadedImagesVerificationAllowlist"


def read(text, release=34, encoding="utf-8"):
    return parse_kubelet_config(decode_file("k.yaml", text.encode(encoding)), RELEASES[release])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("featureGates: {KubeletTracing: false}", "3: featureGates.KubeletTracing: Forbidden: is locked"),
        (
            "featureGates: {DRADeviceTaintRules: true}",
            "3: featureGates.DRADeviceTaintRules: Forbidden: Kubernetes 1.34",
        ),
        ("featureGates:\n  AllAlpha: 'true'", "4: featureGates[AllAlpha]: expected"),
        (f"{POLICY}: AlwaysVerify", f"3: {POLICY}: Forbidden: needs the feature gate"),
        (f"{ALLOWLIST}: [a.io/b]", f"3: {ALLOWLIST}: Forbidden: needs the feature gate"),
        (f"{GATE}{POLICY}: Foo", f"4: {POLICY}: Unsupported value"),
        (f"{GATE}{ALLOWLIST}: [a.io/b]", f"4: {ALLOWLIST}: Forbidden: needs {POLICY}"),
        ("tracing:\n  samplingRatePerMillion: 1000001", "4: tracing.samplingRatePerMillion: Invalid value"),
        ("tracing: {samplingRatePerMillion: -1}", "3: tracing.samplingRatePerMillion: Invalid value"),
        ("tracing: {samplingRatePerMillion: 0.5}", "3: tracing.samplingRatePerMillion: expected"),
        *(
            (f"tracing: {{endpoint: '{each}'}}", "3: tracing.endpoint: Invalid value")
            for each in ("http://localhost:1", "localhost:abc", "unix-abstract:x", "a b:1")
        ),
        ("tracing: a: b", "3: invalid YAML"),
    ],
)
def test_what_the_kubelet_refuses_is_refused_with_its_line(body, message):
    with pytest.raises(InputError, match=re.escape(f"k.yaml:{message}")):
        read(HEADER + body)


@pytest.mark.parametrize("text", ["", "[1]", "kind: Pod\napiVersion: v1", "kind: KubeletConfiguration"])
def test_other_files_are_refused(text):
    with pytest.raises(InputError, match=r"k\.yaml:\d.*kubelet\.config\.k8s\.io/v1beta1"):
        read(text)


@pytest.mark.parametrize(
    "endpoint", ["", "localhost", "[::1]:1", "unix:///run/x", "unix:/run/x", "dns:///localhost:1", "10.0.0.1:4317"]
)
def test_endpoints(endpoint):
    config = read(f"{HEADER}tracing: {{endpoint: '{endpoint}', samplingRatePerMillion: 5}}")
    assert (config.tracing, config.warnings) == (Destination(endpoint or "localhost:4317", 5), ())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(encoding):
    body = f"{GATE}{POLICY}: AlwaysVerify\nmaxPods: 250\nevictionHard: {{memory.available: 1Mi}}\ntracing:\n"
    text = f"kind: InitConfiguration\n---\n{HEADER}{body}".replace("\n", "\r\n")
    config = read(text, encoding=encoding)
    assert (config.verification.policy, config.tracing, config.warnings) == ("AlwaysVerify", None, ())


@pytest.mark.parametrize(
    ("gates", "release", "verifies", "has_dra"),
    [
        ("{SomebodyElses: true}", 34, False, True),
        ("{}", 35, True, True),
        ("{AllAlpha: true}", 34, True, True),
        ("{AllAlpha: true, KubeletEnsureSecretPulledImages: false}", 34, False, True),
        ("{AllBeta: false}", 35, False, True),
        ("{DynamicResourceAllocation: false}", 34, False, False),
        ("{AllAlpha: false}", 31, False, False),
        ("{AllAlpha: false, AllBeta: true}", 32, False, True),
        ("{AllAlpha: true, AllBeta: false}", 33, True, False),
    ],
)
def test_gates(gates, release, verifies, has_dra):
    config = read(f"{HEADER}featureGates: {gates}", release)
    assert (config.is_on(VERIFICATION), "DynamicResourceAllocation" not in config.gates_off) == (verifies, has_dra)


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("featuregates: {}", 'did you mean "featureGates"'),
        ("featureGates: {ResourceHealthStatu: true}", 'did you mean "ResourceHealthStatus"'),
        ("featureGates: {EnsureSecretPulledImages: true}", f'does not know; did you mean "{VERIFICATION.name}"'),
        ("featureGates: {pod-resources-get: false}", 'did you mean "KubeletPodResourcesGet"'),
        ("featureGates: {DRA: false}", 'did you mean "DynamicResourceAllocation"'),
        ("featureGates: {ResourceHealthStatus=true}", 'did you mean "ResourceHealthStatus"'),
        ("featureGates: {allAlpha: true}", 'did you mean "AllAlpha"'),
        ("tracing: {}", "without samplingRatePerMillion no trace is begun"),
    ],
)
def test_slips_are_warned_of(body, warning):
    (found,) = read(HEADER + body).warnings
    assert found.startswith("k.yaml:3: ")
    assert warning in found


def test_other_gates_of_the_kubelet_are_no_slips():
    gates = ("AllAlpha", "APIServerTracing", "KubeletPodResourcesListUseActivePods", "RotateKubeletServerCertificate")
    assert read(f"{HEADER}featureGates:\n" + "".join(f"  {each}: true\n" for each in gates)).warnings == ()


@pytest.mark.parametrize(
    ("right", "slip"), [("featureGates", "featuregates"), (VERIFICATION.name, VERIFICATION.name[:-1])]
)
def test_a_refusal_names_the_slip_that_caused_it(right, slip):
    with pytest.raises(InputError, match="needs the feature gate") as refusal:
        read(f"{HEADER}{GATE.replace(right, slip)}{POLICY}: AlwaysVerify")
    assert f'did you mean "{right}"' in str(refusal.value)
