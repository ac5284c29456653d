"""Upgrading, undoing and removing a deployed driver as docs/guide/deploy.md says. Run it inside tools/realcluster."""

import json

import pytest

from tests.support.deployed import NAMESPACE, apply, driver_pods, manifests, name_of, wait_for_rollout
from tests.support.real import EXAMPLES, get, kubectl, published, wait_for

pytestmark = pytest.mark.real

DRIVER = "zeros.example.com"
DAEMON_SET = f"daemonset/{name_of(DRIVER)}"
KINDS = "daemonsets,configmaps,serviceaccounts,clusterroles,clusterrolebindings,deviceclasses"
KINDS += ",validatingadmissionpolicies,validatingadmissionpolicybindings"


def installed(driver, kinds=KINDS):
    found = get(kinds, "--all-namespaces", "-l", f"app.kubernetes.io/instance={driver}")["items"]
    return sorted(each["metadata"]["name"] for each in found)


def delete_leftovers(*arguments):
    kubectl("delete", "-f", "-", stdin=manifests(*arguments, "--leftovers"))


def test_undo_restores_the_driver_and_nothing_is_left_behind(tmp_path):
    config = tmp_path / "zeros.yaml"

    def version(entry):
        config.write_text(
            f"{{domain: {DRIVER}, devices: [{{name: {entry}, groups: [{{paths: [{{path: /dev/zero}}]}}]}}]}}"
        )
        return "--driver", config

    def wait_until_served(entry):
        wait_for_rollout(DRIVER)
        wait_for(f"the device of {entry}", lambda: list(published(DRIVER)) == [f"{entry}-zero-0"])

    other = manifests("--driver", EXAMPLES / "dice.py", "--node-selector=nowhere=true")
    kubectl("apply", "-f", "-", stdin=other)
    others = installed("dice.example.com")
    # As 0.1.0 named it.
    kubectl(*NAMESPACE, "create", "configmap", name_of(DRIVER))
    labels = ("app.kubernetes.io/name=kubedevice", f"app.kubernetes.io/instance={DRIVER}")
    kubectl(*NAMESPACE, "label", "configmap", name_of(DRIVER), *labels)

    apply(*version("old"))
    wait_until_served("old")
    apply(*version("new"))
    wait_until_served("new")
    kubectl(*NAMESPACE, "rollout", "undo", DAEMON_SET)
    wait_until_served("old")
    with pytest.raises(AssertionError, match="apply them first"):
        delete_leftovers(*version("new"))
    delete_leftovers(*version("old"))
    assert installed(DRIVER, "deviceclasses") == [f"old.{DRIVER}", DRIVER]
    assert len(installed(DRIVER, "configmaps")) == 2
    assert name_of(DRIVER) not in installed(DRIVER, "configmaps")

    kubectl("delete", "--ignore-not-found", "-f", "-", stdin=manifests(*version("new")))
    delete_leftovers(*version("new"))
    assert installed(DRIVER) == []
    assert json.loads(manifests(*version("new"), "--leftovers", "-o", "json"))["items"] == []
    delete_leftovers(*version("new"))
    assert installed("dice.example.com") == others
    kubectl("delete", "-f", "-", stdin=other)
    wait_for("its pod to go", lambda: not driver_pods(DRIVER))
