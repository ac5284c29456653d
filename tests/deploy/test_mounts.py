"""What the printed pods mount of their node."""

import json

import pytest

from tests.deploy.printed import ORIGINAL, Printed, convert, original
from tests.support.command import EXAMPLES

KUBELET, ROOT = "/var/lib/kubelet", "/kubedevice/host"


def entry(*paths):
    return {"name": "it", "groups": [{"paths": [{"path": each, "type": "Mount", "optional": True} for each in paths]}]}


def views(printed):
    """The node's directories that the pod sees below a root, and those inside them that it does not."""
    below = {
        place.removeprefix(ROOT) or "/": each for place, each in printed.mounts().items() if place.startswith(ROOT)
    }
    assert all(each["readOnly"] for each in below.values())
    shown = [place for place, each in below.items() if each["path"] == place]
    variables = {each["name"]: each.get("value") for each in printed.container["env"]}
    assert variables.get("KUBEDEVICE_HOST_DIRECTORIES", "") == ":".join(shown)
    return shown, [each for each in below if each not in shown]


@pytest.mark.parametrize(
    ("paths", "flags", "shown", "hidden"),
    [
        (["/dev/ttyUSB*", "/sys/class/gpio"], [], [], []),
        (["/etc/asound.conf"], [], ["/etc"], []),
        (["/opt/keys/*/id", "/opt/other"], [], ["/opt"], []),
        (["/usr/lib/*.so"], [], ["/usr/lib"], []),
        (["/usr/lib/*.so", "/usr/bin/tool"], [], ["/usr"], []),
        (["/run/pcscd/pcscd.comm"], [], ["/run"], ["/run/containerd"]),
        (["/var/run/pcscd"], [], ["/var/run"], ["/var/run/containerd"]),
        (["/var/run/pcscd", "/var/log/a"], [], ["/run", "/var"], ["/run/containerd", KUBELET]),
        (["/data/a", "/etc/b"], [], ["/"], ["/run/containerd", KUBELET]),
        (["/data/a"], ["--host-path=/data:Directory"], ["/data"], []),
    ],
)
def test_the_host_driver_looks_from_a_directory_that_every_node_has(tmp_path, paths, flags, shown, hidden):
    (tmp_path / "host.yaml").write_text(json.dumps({"devices": [entry(*paths)]}))
    printed = Printed("--driver", tmp_path / "host.yaml", "--image=ours", *flags)
    assert views(printed) == (shown, hidden)
    assert not set(paths) & set(printed.host_paths)
    assert "privileged" not in printed.container["securityContext"]
    assert printed.mounts()["/dev"]["readOnly"]
    assert ("can read the node's" in printed.warnings) == bool(hidden or shown == ["/etc"])


def plugin_with(path, **host_path):
    daemon_set = original(args=["--domain=a.example", "--device", json.dumps(entry(path))])
    pod = daemon_set["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "extra", "hostPath": {"path": path} | host_path})
    pod["containers"][0]["volumeMounts"].append({"name": "extra", "mountPath": path})
    return daemon_set


@pytest.mark.parametrize(("path", "shown"), [("/etc/asound.conf", ["/etc"]), ("/dev/ttyUSB0", [])])
def test_a_conversion_drops_the_mounts_that_would_create_a_path(path, shown):
    printed = convert(plugin_with(path))
    assert path not in printed.host_paths
    assert views(printed)[0] == shown
    again = Printed("--from=-", stdin=printed.text)
    assert again.mounts() == printed.mounts()


def test_a_conversion_looks_from_a_directory_that_the_plugin_required():
    assert views(convert(plugin_with("/data/keys", type="Directory"))) == (["/data/keys"], [])


@pytest.mark.parametrize(
    "arguments",
    [["--driver", EXAMPLES / "dice.py"], ["--driver", EXAMPLES / "host-devices.yaml"], ["--from", ORIGINAL]],
)
def test_the_termination_log_stays_out_of_the_nodes_dev(arguments):
    assert Printed(*arguments).container["terminationMessagePath"] == "/termination-log"


@pytest.mark.parametrize("arguments", [["--driver=fake"], ["--from", ORIGINAL, "--api=both"]])
@pytest.mark.parametrize("kubelet", [KUBELET, "/k0s"])
def test_dra_reads_the_kubelets_directory_without_its_secrets(arguments, kubelet):
    mounts = Printed(*arguments, "--kubelet-dir", kubelet).mounts()
    assert mounts[kubelet] == {
        "path": kubelet,
        "type": "Directory",
        "readOnly": True,
        "mountPropagation": "HostToContainer",
    }
    assert mounts[f"{kubelet}/pods"] == mounts[f"{kubelet}/plugins"] == {}
    assert mounts[f"{kubelet}/pki"]["path"] == f"{kubelet}/pki/.kubedevice-empty"


@pytest.mark.parametrize(("response", "has_config"), [("auto", True), ("cdi", True), ("plain", False)])
def test_the_device_plugin_api_reads_containerds_config_if_it_may_use_cdi(response, has_config):
    mounts = Printed("--driver=fake", "--api=device-plugin", "--plugin-response", response).mounts()
    assert KUBELET not in mounts
    assert mounts.get("/etc/containerd", {}).get("readOnly", False) == has_config
