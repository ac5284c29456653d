import pytest

import kubedevice
from kubedevice.deploy.rbac import policy_objects
from kubedevice.model.problems import InputError
from tests.support.dumps import dump
from tests.support.manifests import manifest, node, pod

PODS = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
TEAM = manifest("Namespace", "default", {"labels": {"team": "a"}})
NEW = pod("p", meta={"labels": {"app": "train"}})
NAME = "kubernetes.io/metadata.name"


def registered(kind, **fields):
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "x"}, **fields}


def webhook(rule=None, kind="Validating", **fields):
    return registered(f"{kind}WebhookConfiguration", webhooks=[{"rules": [PODS | (rule or {})], **fields}])


def policy(kind="Validating", **fields):
    return registered(f"{kind}AdmissionPolicy", spec={"matchConstraints": {"resourceRules": [PODS], **fields}})


def binding(action="Deny", of="x", **fields):
    spec = {"policyName": of, "validationActions": [action], "matchResources": fields}
    return registered("ValidatingAdmissionPolicyBinding", spec=spec)


def labelled(**labels):
    return {"matchLabels": labels}


MATCHING = {
    "a validating webhook": [webhook()],
    "a mutating webhook": [webhook(kind="Mutating")],
    "wildcards": [webhook({name: ["*"] for name in PODS})],
    "with subresources": [webhook({"resources": ["pods/*"]})],
    "both selectors": [webhook(namespaceSelector=labelled(team="a"), objectSelector=labelled(app="train"))],
    "the namespace's name": [webhook(namespaceSelector=labelled(**{NAME: "default"}))],
    "a denying policy": [policy(), binding()],
    "a mutating policy": [policy("Mutating")],
}
OTHERS = {
    "no rules": [registered("ValidatingWebhookConfiguration", webhooks=[{"name": "x"}])],
    "updates": [webhook({"operations": ["UPDATE"]})],
    "a subresource": [webhook({"resources": ["pods/exec"]})],
    "another group": [webhook({"apiGroups": ["apps"], "resources": ["*"]})],
    "cluster scope": [webhook({"scope": "Cluster"})],
    "other namespaces": [webhook(namespaceSelector=labelled(team="b"))],
    "other pods": [webhook(objectSelector=labelled(app="web"))],
    "no binding": [policy(), binding(of="y")],
    "a warning": [policy(), binding("Warn")],
    "bound elsewhere": [policy(), binding(namespaceSelector=labelled(team="b"))],
    "excluded": [policy(excludeResourceRules=[PODS | {"resourceNames": ["p"]}]), binding()],
    "our own policy": policy_objects("driver", "default", "gpu.example.com", {}),
}


@pytest.mark.parametrize("name", MATCHING)
def test_one_that_matches_is_named(name):
    [found] = kubedevice.plan(node(), TEAM, MATCHING[name], NEW, explain=True).pods
    assert (found.verdict, found.reasons[0].code) == ("undecided", "not-evaluated")
    assert found.message.startswith(f"the {MATCHING[name][0]['kind']} x may refuse")


@pytest.mark.parametrize("name", OTHERS)
def test_others_change_nothing(name):
    assert kubedevice.plan(node(), TEAM, OTHERS[name], NEW).fits


@pytest.mark.parametrize("cluster", [node(), dump(node(), hidden=["Namespace"])])
@pytest.mark.parametrize(("label", "verdict"), [("team", "undecided"), (NAME, "fits")])
def test_of_an_unknown_namespace_only_the_name_is_known(cluster, label, verdict):
    assert kubedevice.plan(cluster, webhook(namespaceSelector=labelled(**{label: "b"})), NEW).pods[0].verdict == verdict


def test_a_stored_pod_has_passed():
    assert kubedevice.plan(dump(node(), NEW), webhook()).pods[0].fits


@pytest.mark.parametrize(("kind", "verdict"), [("Mutating", "undecided"), ("Validating", "does-not-fit")])
def test_a_mutation_may_satisfy_pod_security(kind, verdict):
    strict = manifest("Namespace", "default", {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}})
    assert kubedevice.plan(node(), strict, webhook(kind=kind), NEW).pods[0].verdict == verdict


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (webhook({"resources": "pods"}), "resources: expected a list"),
        (webhook(objectSelector={"matchExpressions": [{"key": "a", "operator": "Is"}]}), 'the operator "Is"'),
    ],
)
def test_bad_input(bad, error):
    with pytest.raises(InputError, match=error):
        kubedevice.plan(bad, NEW)
