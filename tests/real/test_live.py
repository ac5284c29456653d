"""`--live`, `dump` and `--scheduler-config` against the real API server and scheduler. Run it in tools/realcluster."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kubedevice
from tests.support.manifests import as_json, device_class, gpus, manifest, node, pod, resource_slice, template, wish
from tests.support.real import get, kubectl, wait_for
from tests.support.scheduler_configs import REFUSED, TAKEN
from tests.support.stored_cluster import ASKED, HIDDEN_TEXT, POLICIES, workload

pytestmark = pytest.mark.real

SEEN_BY_ALL = "nodes,namespaces,pods,resourceslices,deviceclasses,devicetaintrules,resourceclaims,priorityclasses"
OWN = "resourcequotas,limitranges,services,resourceclaimtemplates,persistentvolumeclaims"


@pytest.fixture(scope="module")
def cluster():
    nodes = [node(name, {"kubernetes.io/hostname": name}) for name in ("a", "b")]
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    kubectl("create", "-f", "-", stdin=as_json([manifest("Namespace", "team"), *nodes]))
    devices = [device_class(), resource_slice(gpus(2), "b"), template("gpu", wish())]
    # `apply` leaves a copy of each manifest in an annotation.
    kubectl("apply", "-n", "team", "-f", "-", stdin=as_json([account, *POLICIES, *devices]))
    wait_for("the quota", lambda: get("-n", "team", "quota", "gpus")["status"].get("used"))
    kubectl("apply", "-n", "team", "-f", "-", stdin=as_json([workload(), pod("stuck", limits={"cpu": "100"})]))
    wait_for(
        "the scheduler",
        lambda: sum(bool(each["status"].get("conditions")) for each in get("-n", "team", "pods")["items"]) == 2,
    )
    wait_for("the volume", lambda: get("-n", "team", "pvc", "data")["status"]["phase"] == "Bound")


def kubeconfig(shell, account=""):
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    config["contexts"][0]["context"]["namespace"] = "team"
    if account:
        config["users"][0]["user"] = {"token": kubectl("-n", "team", "create", "token", account).strip()}
    return "--kubeconfig", shell.write("kubeconfig", json.dumps(config))


def answers(shell, connection):
    """What the live cluster gives, which its dump must give to the letter."""
    dumped, asked = shell("dump", *connection), shell.manifests(*ASKED)
    assert dumped.returncode == 0
    assert not any(each in dumped.stdout for each in (HIDDEN_TEXT, "managedFields", "last-applied-configuration"))
    dump = shell.write("dump.json", dumped.stdout)
    for command in (["plan", "--headroom"], ["why", "-o", "json"]):
        live, offline = shell(*command, "--live", *connection, "-f", asked), shell(*command, "-f", dump, "-f", asked)
        assert (offline.returncode, offline.stdout, offline.stderr) == (live.returncode, live.stdout, live.stderr)
    return {each["name"]: each for each in json.loads(live.stdout)["pods"]}


@pytest.mark.usefixtures("cluster")
def test_as_a_plugin_of_kubectl(shell, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def plugin(*words):
        done = subprocess.run(["kubectl", "device", *words], capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout + done.stderr

    status, text = plugin("why", "pod/stuck", "-n", "team")
    assert (status, text.splitlines()[0]) == (1, "team/stuck: does not fit")
    assert plugin("why", "deploy/web", "-n", "team")[1].startswith("Deployment team/web: fits, 1 of 1 pod")
    assert (plugin("why")[0], plugin("why", "-A")[0]) == (0, 1)
    assert plugin("-n", "team", "plan", "-f", shell.directory / shell.manifests(pod("small")))[0] == 0
    assert "gpu-1" in plugin("usage")[1]
    assert kubectl("__complete", "device", "why", "-o", "j").splitlines() == ["json", ":4"]


@pytest.mark.usefixtures("cluster")
def test_a_restricted_account(shell):
    kubectl("-n", "team", "create", "serviceaccount", "reader")
    kubectl("-n", "team", "create", "role", "own", "--verb=list", f"--resource={OWN}")
    kubectl("create", "clusterrole", "seen", "--verb=list", f"--resource={SEEN_BY_ALL}")
    kubectl("-n", "team", "create", "rolebinding", "own", "--role=own", "--serviceaccount=team:reader")
    kubectl("create", "clusterrolebinding", "seen", "--clusterrole=seen", "--serviceaccount=team:reader")
    found = answers(shell, kubeconfig(shell, "reader"))
    assert {name: each["verdict"] for name, each in found.items() if not name.startswith("web")} == {
        "stuck": "does-not-fit",
        "apart": "fits",
        "reader": "undecided",
        "first": "fits",
        "second": "does-not-fit",
        "no-claim": "does-not-fit",
        "urgent": "undecided",
    }
    assert "may not list persistentvolumes" in found["reader"]["message"]
    assert found["urgent"]["message"] == "this account may not list poddisruptionbudgets.policy in all namespaces"


@pytest.mark.usefixtures("cluster")
def test_the_cluster_then_does_as_its_dump_says(shell):
    found = answers(shell, kubeconfig(shell))
    [victim] = found["urgent"]["preempts"]
    assert victim.startswith("team/web-")
    assert (found["second"]["verdict"], found["no-claim"]["verdict"]) == ("does-not-fit", "does-not-fit")
    kubectl("create", "-n", "team", "-f", "-", stdin=as_json(ASKED))

    def node_of(name):
        stored = get("-n", "team", "pod", name)
        return stored["spec"].get("nodeName") or stored["status"].get("nominatedNodeName")

    for name in ("apart", "reader", "urgent"):
        assert wait_for(name, lambda name=name: node_of(name)) == found[name]["node"]
    wait_for("a pod with a GPU", lambda: node_of("first") or node_of("second"))
    assert [bool(node_of(name)) for name in ("first", "second", "no-claim")].count(True) == 1


def scheduler_takes(document, tmp_path):
    """Writing its configuration out, it sets up every plugin, and ends without calling a server."""
    (path := tmp_path / "config.json").write_text(json.dumps(document))
    options = f"--config={path}", f"--write-config-to={tmp_path}/out", "--master=http://127.0.0.1:1", "--secure-port=0"
    return subprocess.run(["kube-scheduler", *options], capture_output=True, timeout=60).returncode == 0


@pytest.mark.parametrize("name", TAKEN | REFUSED)
def test_the_scheduler_takes_the_configurations_that_we_take(name, tmp_path):
    document = (TAKEN | REFUSED)[name][0]
    try:
        is_taken = kubedevice.plan(pod("p"), scheduler_config=document, release="1.34").fits
    except kubedevice.InputError:
        is_taken = False
    assert is_taken == scheduler_takes(document, tmp_path)
