"""A prepare fails if the runtime would start the container without its devices."""

import json
from contextlib import nullcontext

import pytest

from kubedevice import Edits
from kubedevice.kube import Unreachable
from kubedevice.model.core import Event, Node
from kubedevice.sdk.state import container_runtime
from kubedevice.wire import cri
from kubedevice.wire.rpc import Service, serving
from kubedevice.wire.values import WireError
from tests.support.drivers import PluginRecorder, Recorder, registered, returning
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually

OLD, NEW = "containerd://1.7.24", "containerd://2.1.0"
V2, CRI = "version = 2\n", '[plugins."io.containerd.grpc.v1.cri"]\n'
ON, OFF = "enable_cdi = true\n", "enable_cdi = false\n"


def containerd(node, version, settings):
    async def get_version(_):
        return cri.VERSION.response(runtime_name="containerd", runtime_version=version)

    async def get_status(request):
        return cri.STATUS.response(info={"config": json.dumps(settings)} if request.verbose else {})

    service = Service(cri.SERVICE, {cri.VERSION: get_version, cri.STATUS: get_status})
    return serving([node.paths.kubelet_dir / "cri.sock"], [service])


def set_up(node, monkeypatch, runtime, setting=None):
    monkeypatch.setattr(container_runtime, "CONFIG", node.paths.kubelet_dir / "config.toml")
    monkeypatch.setattr(container_runtime, "SOCKETS", [str(node.paths.kubelet_dir / "cri.sock")])
    if setting is not None:
        container_runtime.CONFIG.write_text(V2 + CRI + setting)
    status = {"nodeInfo": {"containerRuntimeVersion": runtime}}
    node.server.restore({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "status": status})


async def reasons(node):
    return [each.reason for each in await node.client.list(Event)]


# name: the Node's runtime, the config's line, the version and setting on the socket; the error, and the event
CASES = {
    "off by default": (OLD, "", None, "Set enable_cdi = true in", "CDIDisabled"),
    "on": (OLD, ON, None, "", ""),
    "on, but not restarted": (OLD, ON, ("1.7.24~ds1", False), "has CDI off. Set enable_cdi = true", "CDIDisabled"),
    "on by a config elsewhere": (OLD, OFF, ("v1.7.24", True), "", ""),
    "another containerd's socket": (OLD, ON, ("1.6.9", False), "", ""),
    "nothing to go by": (OLD, None, None, "", "CDIUnknown"),
    "a config that k3s does not read": ("containerd://1.7.23-k3s2", ON, None, "", "CDIUnknown"),
    "too old": ("containerd://1.6.33", ON, None, "Upgrade it to 1.7 or later", "CDIDisabled"),
    "on by default": (NEW, None, None, "", ""),
    "turned off": (NEW, OFF, None, "enable_cdi = true", "CDIDisabled"),
    "CRI-O beside a containerd": ("cri-o://1.34.0", OFF, ("1.7.24", False), "", ""),
}


@pytest.mark.parametrize(("runtime", "setting", "running", "error", "event"), CASES.values(), ids=CASES)
@on_a_node
async def test_the_runtime_must_have_cdi(node, monkeypatch, caplog, runtime, setting, running, error, event):
    set_up(node, monkeypatch, runtime, setting)
    socket = containerd(node, running[0], {"enableCDI": running[1]}) if running else nullcontext()
    async with socket, node.running(driver := Recorder()) as kubelet:
        result = await kubelet.prepare(node.claim("c", "a"))
        assert (await eventually(lambda: reasons(node)) if event else await reasons(node)) == [event] * bool(event)
    assert (error in result.error, driver.calls) == (True, ["prepare a", *["unprepare a"] * bool(error)])
    assert ("CDI" in caplog.text) == bool(event)


@on_a_node
async def test_the_running_setting_is_followed_also_for_a_claim_that_is_prepared(node, monkeypatch):
    set_up(node, monkeypatch, OLD)
    claim, settings = node.claim("c", "a"), {}
    async with containerd(node, "1.7.24", settings), node.running(driver := Recorder()) as kubelet:
        for settings["enableCDI"] in (False, True, False):
            assert bool((await kubelet.prepare(claim)).error) != settings["enableCDI"]
    assert driver.calls == ["prepare a", "unprepare a", "prepare a"]


@on_a_node
async def test_an_edit_of_the_config_does_not_prove_a_restart(node, monkeypatch):
    set_up(node, monkeypatch, OLD, OFF)
    async with node.running(Recorder()) as kubelet:
        await kubelet.prepare(claim := node.claim("c", "a"))
        container_runtime.CONFIG.write_text(V2 + CRI + ON)
        assert "restart containerd, and then this driver" in (await kubelet.prepare(claim)).error
    async with node.running(Recorder()) as kubelet:
        assert not (await kubelet.prepare(claim)).error


@on_a_node
async def test_a_claim_without_edits_needs_no_cdi(node, monkeypatch):
    set_up(node, monkeypatch, OLD, OFF)
    async with node.running(returning(Edits)) as kubelet:
        assert not (await kubelet.prepare(node.claim("c", "a"))).error


@pytest.mark.parametrize(
    ("runtime", "error", "checked"),
    [
        (OLD, "Upgrade it to 2.2.1 or later", None),
        ("containerd://2.2.0", "Upgrade it to 2.2.1 or later", None),
        ("cri-o://1.34.11", "Upgrade it to 1.35.0 or later", None),
        ("containerd://v2.2.1-k3s1", "", ["veth7"]),
        ("cri-o://1.35.0", "", ["veth7"]),
        ("other://0.1.0", "", ["veth7"]),
        ("", "", []),  # the embedded kubelet
    ],
)
@on_a_node
async def test_no_container_starts_without_its_link(node, monkeypatch, runtime, error, checked):
    set_up(node, monkeypatch, runtime, ON)
    async with node.running(returning(lambda: Edits(network_devices={"net1": "veth7"}))) as kubelet:
        result = await kubelet.prepare(node.claim("c", "a"))
        specs = [json.loads(each.read_text()) for each in node.paths.cdi_dir.glob("*.json")]
    assert (error in result.error, bool(result.error)) == (True, bool(error))
    hooks = [each["devices"][0]["containerEdits"].get("hooks", []) for each in specs]
    assert [[hook["args"][-1] for hook in each] for each in hooks] == ([] if error else [checked])


@on_a_node
async def test_a_node_that_cannot_be_read_is_no_yes(node, monkeypatch):
    async def get_but_nodes(kind, *name, usual=node.client.get):
        if kind is Node:
            raise Unreachable("it is away")
        return await usual(kind, *name)

    monkeypatch.setattr(node.client, "get", get_but_nodes)
    async with node.running(Recorder(), publish=False) as kubelet:
        assert "cannot learn which container runtime" in (await kubelet.prepare(node.claim("c", "a"))).error


@pytest.mark.parametrize(
    ("response", "edits", "fails"), [("auto", {}, False), ("cdi", {}, True), ("auto", {"cdi_devices": ["a/b=c"]}, True)]
)
@on_a_node
async def test_a_device_plugin_needs_cdi_only_if_its_answer_does(node, monkeypatch, response, edits, fails):
    set_up(node, monkeypatch, OLD, OFF)
    monkeypatch.setattr(container_runtime.CdiSupport, "_is_real_node", lambda _: True)
    async with registered(node, PluginRecorder(**edits), plugin_response=response) as kubelet:
        with pytest.raises(WireError, match="enable_cdi = true") if fails else nullcontext():
            assert (await kubelet.allocate("a")).env == {"A": "1"}
