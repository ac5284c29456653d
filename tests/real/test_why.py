"""`why --live` on pods that are really pending, and its advice on the real scheduler. Run it in tools/realcluster."""

import json
import os
from pathlib import Path

import pytest

import kubedevice
from tests.real.test_scheduler import ask_scheduler
from tests.simulation.why.cases import sized
from tests.simulation.why.slow_claims import greedy_first, nic_last
from tests.support.manifests import DRIVER, as_json, device_class, manifest, node, pod, resource_slice, template, wish
from tests.support.real import kubectl
from tests.support.waiting import eventually_sync

pytestmark = pytest.mark.real

TEAM = {"namespace": "team"}
HUGE = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("100Gi")) >= 0'
EXPECTED = {
    "too-large": ("selector", "wants 100Gi or more; the largest is 80Gi"),
    "too-late": ("in-use", "(pod holder) holds gpu-0"),
    "no-template": ("missing-claim", "team/absent"),
    "no-cpu": ("node-resource", "of cpu"),
    "no-plugin": ("device-plugin", "example.com/fpga"),
    "gated": ("scheduling-gates", "example.com/queue"),
}


def has_been_scheduled_or_refused(namespace, count):
    pods = json.loads(kubectl("get", "pods", "-n", namespace, "-o", "json"))["items"]
    return sum(bool(each["status"].get("conditions")) for each in pods) == count


@pytest.fixture(scope="class")
def pending_pods():
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    cluster = [manifest("Namespace", "team"), manifest("Namespace", "other"), node(), device_class()]
    cluster += [resource_slice(sized(40, 80))]
    kubectl("create", "-f", "-", stdin=as_json(cluster))
    for namespace in ("team", "other"):
        kubectl("apply", "-n", namespace, "-f", "-", stdin=as_json([account, template("one", wish())]))
    kubectl("create", "-n", "other", "-f", "-", stdin=as_json([pod("holder", templates=["one"])]))
    eventually_sync(lambda: kubectl("get", "pod", "holder", "-n", "other", "-o", "jsonpath={.spec.nodeName}"))
    stuck = [
        template("huge", wish(where=HUGE)),
        template("two", wish(2)),
        pod("too-large", templates=["huge"]),
        pod("too-late", templates=["two"]),
        pod("no-template", templates=["absent"]),
        pod("no-cpu", limits={"cpu": "500"}),
        pod("no-plugin", limits={"example.com/fpga": "1"}),
        pod("gated", schedulingGates=[{"name": "example.com/queue"}]),
    ]
    kubectl("create", "-n", "team", "-f", "-", stdin=as_json(stuck))
    # The scheduler never looks at the pod whose claim cannot be made.
    eventually_sync(lambda: has_been_scheduled_or_refused("team", len(EXPECTED) - 1))
    yield
    kubectl("delete", "pods", "--all", "-A", "--force", "--wait=false")
    kubectl("delete", "nodes,deviceclasses,resourceslices", "--all")
    eventually_sync(lambda: not kubectl("get", "resourceclaims", "-A", "-o", "name"))


@pytest.mark.usefixtures("pending_pods")
class TestLive:
    def test_each_pending_pod_is_explained(self, shell):
        pods = shell.pods("why", "--live")
        assert pods.keys() == EXPECTED.keys()
        for name, (code, words) in EXPECTED.items():
            reason = pods[name]["reasons"][0]
            assert (pods[name]["verdict"], reason["code"]) == ("does-not-fit", code)
            assert words in reason["message"]

    def test_an_account_limited_to_one_namespace(self, shell):
        resources = "--resource=pods,events,resourceclaims,resourceclaimtemplates"
        kubectl("-n", "team", "create", "role", "reader", "--verb=get,list", resources)
        kubectl("-n", "team", "create", "rolebinding", "reader", "--role=reader", "--serviceaccount=team:default")
        config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
        config["users"][0]["user"] = {"token": kubectl("-n", "team", "create", "token", "default").strip()}
        config["contexts"][0]["context"]["namespace"] = "team"
        limited = ["why", "--live", "--kubeconfig", shell.write("limited", json.dumps(config))]
        pods = shell.pods(*limited, "-f", shell.manifests(pod("would-fit", templates=["one"])))
        assert {name: each["verdict"] for name, each in pods.items()} == {"would-fit": "undecided"} | dict.fromkeys(
            EXPECTED, "does-not-fit"
        )
        assert [pods[name]["reasons"][0]["code"] for name in ("no-template", "gated")] == [
            "missing-claim",
            "scheduling-gates",
        ]
        said, hidden = pods["too-large"]["reasons"]
        assert all(each in hidden["message"] for each in ("nodes", "resourceslices", "resourceclaims"))
        assert "cannot allocate all claims" in said["message"]

        public = "--resource=nodes,resourceslices,deviceclasses"
        kubectl("create", "clusterrole", "devices", "--verb=list", public)
        kubectl("create", "clusterrolebinding", "devices", "--clusterrole=devices", "--serviceaccount=team:default")
        eventually_sync(lambda: shell.pods(*limited, "too-large")["too-large"]["reasons"][0]["code"] == "selector")
        # The holder is out of sight, so both devices seem free.
        [late] = shell.pods(*limited, "too-late").values()
        assert (late["verdict"], late["reasons"][-1]["code"]) == ("does-not-fit", "permission")


@pytest.mark.parametrize("claim", [greedy_first, nic_last])
def test_the_scheduler_times_out_where_we_warn_and_not_after_our_advice(tmp_path, claim):
    order, selector = kubedevice.plan(claim(), explain=True, release="1.34").pods[0].reasons[0].fixes
    assert order.endswith("as r1, r0")
    variants = claim(), claim(order=(1, 0)), claim(narrower=selector.split("`")[1])
    assert [ask_scheduler(tmp_path, each)[0]["verdict"] for each in variants] == ["timeout", "fits", "fits"]
