"""Host devices in real pods, over both APIs. Run it inside tools/realcluster."""

import json
import os
import re
import stat
from pathlib import Path

import pytest

from tests.support.real import Served, get, inside, kubectl, serving, slices, wait_for, wait_until_running

pytestmark = pytest.mark.real

DOMAIN = "devic.es"
ZERO = os.makedev(1, 5)
CONFIG = """
devices:
- name: kit
  groups:
  - count: 2
    paths:
    - {{path: {root}/by-id/*, mountPath: /dev/mine}}
    - {{path: {root}/snd, mountPath: /dev/snd}}
    - {{path: {root}/note, mountPath: /etc/, type: Mount, readOnly: true}}
- name: plugged
  groups:
  - paths:
    - path: {root}/later/node*
"""
USE_THE_KIT = "id -u; head -c 4 /dev/mine | wc -c; head -c 2 /dev/snd/pcm | wc -c; cat /etc/note"


@pytest.fixture
def config(tmp_path):
    """Only root may open these nodes on the host."""
    for directory in ("by-id", "snd"):
        (tmp_path / directory).mkdir()
    for node in ("tty0", "snd/pcm"):
        os.mknod(tmp_path / node, stat.S_IFCHR | 0o600, ZERO)
    (tmp_path / "by-id/usb-stick").symlink_to("../tty0")
    (tmp_path / "note").write_text("hello")
    (tmp_path / "host.yaml").write_text(CONFIG.format(root=tmp_path))
    return tmp_path / "host.yaml"


def start(name, resources, **spec):
    container = {"name": "main", "image": "localhost/busybox:test", "resources": resources}
    spec |= {"containers": [container], "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}
    kubectl(
        "create",
        "-f",
        "-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
    )
    wait_until_running(name)


def published():
    return [device["name"] for each in slices(DOMAIN) for device in each["spec"].get("devices", ())]


def allocatable(name):
    return get("node", os.environ["NODE_NAME"])["status"]["allocatable"].get(f"{DOMAIN}/{name}")


def test_a_pod_that_is_not_root_opens_devices_and_a_new_node_comes_and_goes(tmp_path, config):
    with serving(tmp_path, DOMAIN, "--driver", config):
        request = {"name": "main", "exactly": {"deviceClassName": DOMAIN}}
        claim = {"kind": "ResourceClaim", "metadata": {"name": "kit"}, "spec": {"devices": {"requests": [request]}}}
        kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "resource.k8s.io/v1", **claim}))
        claims = [{"name": "it", "resourceClaimName": "kit"}]
        start("user", {"claims": [{"name": "it"}]}, resourceClaims=claims, securityContext={"runAsUser": 1000})
        assert inside("user", USE_THE_KIT).split() == ["1000", "4", "2", "hello"]
        assert inside("user", "stat -c %a /dev/mine") == "666"

        before = published()
        (tmp_path / "later").mkdir()
        os.mknod(tmp_path / "later/node0", stat.S_IFCHR | 0o600, ZERO)
        [added] = wait_for("the new device", lambda: set(published()) - set(before))
        assert added.startswith("plugged-")
        (tmp_path / "later/node0").unlink()
        wait_for("it to go", lambda: published() == before)
        kubectl("delete", "pod/user", "resourceclaim/kit")


def test_the_same_config_serves_a_pod_over_the_device_plugin_api(tmp_path, config):
    served = Served(tmp_path / "driver.log", "--driver", config, "--api", "device-plugin")
    try:
        served.start()
        wait_for("the resources", lambda: (allocatable("kit"), allocatable("plugged")) == ("2", "0"))
        start("classic", {"limits": {f"{DOMAIN}/kit": "1"}})
        assert inside("classic", USE_THE_KIT).split() == ["0", "4", "2", "hello"]
        kubectl("delete", "pod", "classic")
        assert served.stop() == 0
    finally:
        served.process.kill()
        served.process.wait()
        print(served.log.read_text())


def start_with_a_claim(name, driver, selector="true"):
    request = {"name": "main", "exactly": {"deviceClassName": driver, "selectors": [{"cel": {"expression": selector}}]}}
    claim = {"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}
    kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "resource.k8s.io/v1", **claim}))
    start(name, {"claims": [{"name": "it"}]}, resourceClaims=[{"name": "it", "resourceClaimName": name}])


@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="this machine has no /dev/fuse")
def test_what_discover_prints_is_served_as_it_is(tmp_path, shell):
    (config := tmp_path / "found.yaml").write_text(shell("discover").stdout)
    with serving(tmp_path, DOMAIN, "--driver", config):
        start_with_a_claim("found", DOMAIN, f'device.attributes["{DOMAIN}"].type == "fuse"')
        assert inside("found", "stat -c %t:%T /dev/fuse") == "a:e5"
        kubectl("delete", "pod/found", "resourceclaim/found")


def test_the_guides_hook_runs_before_the_container(tmp_path):
    guide = (Path(__file__).parents[2] / "docs/guide/runtimes.md").read_text()
    (driver := tmp_path / "jumbo.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    with serving(tmp_path, "jumbo.example.com", "--driver", driver):
        start_with_a_claim("jumbo", "jumbo.example.com")
        assert "mtu 9000" in inside("jumbo", "ip link show lo")
        kubectl("delete", "pod/jumbo", "resourceclaim/jumbo")
