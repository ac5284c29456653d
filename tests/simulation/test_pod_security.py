import pytest

import kubedevice
from tests.simulation.pod_security_cases import APPARMOR, CASES, ENFORCE, Case, failed_checks, having
from tests.support.dumps import dump
from tests.support.manifests import manifest, node

BASELINE = manifest("Namespace", "default", {"labels": {ENFORCE: "baseline"}})


def judged(case):
    return kubedevice.plan(node(), manifest("Namespace", "default", {"labels": case.labels}), case.pod).pods[0]


@pytest.mark.parametrize("name", CASES)
def test_the_checks_that_a_pod_fails(name):
    found, failed = judged(CASES[name]), CASES[name].failed
    assert (found.verdict, failed_checks(found.message)) == ("does-not-fit" if failed else "fits", failed)


def test_the_reason_names_the_namespace_and_the_violations():
    new = having({"capabilities": {"add": ["IPC_LOCK"]}}, hostIPC=True)
    [reason] = kubedevice.plan(node(), BASELINE, new, explain=True).pods[0].reasons
    assert (reason.code, reason.message) == (
        "pod-security",
        'the Namespace default refuses the pod: violates PodSecurity "baseline:latest": '
        'non-default capabilities (container "main" adds IPC_LOCK), host namespaces (hostIPC=true)',
    )


def test_a_stored_pod_has_passed():
    assert kubedevice.plan(dump(node(), BASELINE, having(hostIPC=True))).pods[0].fits


def test_pods_of_one_spec_are_judged_by_their_own_annotations():
    other = having() | {"metadata": {"name": "q", "annotations": {APPARMOR: "unconfined"}}}
    assert [
        each.fits
        for each in kubedevice.plan(
            dump(node(), BASELINE), {"apiVersion": "v1", "kind": "List", "items": [having(), other]}
        ).pods
    ] == [True, False]


def test_seccomp_annotations_are_not_evaluated():
    new = having(annotations={"seccomp.security.alpha.kubernetes.io/pod": "unconfined"})
    assert [judged(Case(f"baseline:v1.{minor}", new)).verdict for minor in (18, 19)] == ["undecided", "fits"]


def test_a_label_that_cannot_be_read_is_the_strictest():
    assert '"restricted:latest"' in judged(Case("basic:1.7", having())).message


def test_a_pod_beyond_the_baseline_needs_its_namespace_to_be_visible():
    [found] = kubedevice.plan(dump(node(), BASELINE, hidden=["Namespace"]), having(hostIPC=True)).pods
    assert (found.verdict, found.message) == ("undecided", "this account may not list namespaces")
