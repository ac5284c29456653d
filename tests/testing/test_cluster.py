"""Uses the fixtures as a driver's author would: they come from the installed entry point."""

import pytest

from kubedevice import Device, Driver, Edits, Health, Hook, InputError
from kubedevice.testing import Cluster, PodFailed
from kubedevice.wire.dra import HealthClient
from tests.support.command import EXAMPLES, serve_command
from tests.support.manifests import pod


class Locks(Driver):
    name = "locks.example.com"

    def __init__(self):
        self.calls = []

    def discover(self):
        return [Device(f"lock-{i}", attributes={"index": i}) for i in range(2)]

    def prepare(self, grant):
        self.calls.append(f"+{grant.device.name}")
        if grant.config.get("jam"):
            raise OSError("it is jammed")
        return Edits(env={"LOCK": grant.device.name}, mounts={"/keys": "/tmp"})

    def unprepare(self, grant):
        self.calls.append(f"-{grant.device.name}")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def test_a_container_shows_its_device_metadata_as_it_is_now(cluster):
    class Described(Locks):
        device_metadata = True

        def prepare(self, grant):
            self.grant = grant
            return Edits()

    cluster.add_driver(driver := Described())
    main = cluster.run_pod().containers["main"]
    driver.update_metadata(driver.grant, attributes={"open": True}).result(timeout=20)
    [(path, content)] = main.device_metadata.items()
    assert path.endswith("/locks.example.com-metadata.json")
    assert content["metadata"]["generation"] == 2
    assert content["requests"][0]["devices"][0]["attributes"] == {"index": {"int": 0}, "open": {"bool": True}}


def test_a_container_has_the_hooks_and_network_devices_that_the_driver_gave(cluster):
    hooks = (
        Hook("createRuntime", path="/bin/sh", args=["sh", "-c", "true"], env={"MODE": "a=b"}, timeout=3),
        Hook("poststop", path="/bin/true"),
    )

    class Wired(Locks):
        def prepare(self, grant):
            return Edits(hooks=hooks, network_devices={"net1": "lo"})

    cluster.add_driver(Wired)
    main = cluster.run_pod().containers["main"]
    assert (main.hooks, main.network_devices) == (hooks, {"net1": "lo"})


def test_a_driver_file_and_a_manifest(cluster):
    cluster.add_driver(EXAMPLES / "dice.py")
    cluster.apply(EXAMPLES / "dice-pod.yaml")
    running = cluster.wait_for_pod("gambler")
    main = running.containers["main"]
    assert (running.devices, main.env, main.device_nodes) == (
        ("die-0",),
        {"DIE": "die-0"},
        {"/dev/die": "/dev/urandom"},
    )
    assert cluster.get("Pod", "gambler")["spec"]["nodeName"] == "node-1"
    assert cluster.get("Pod", "absent") is None


def test_failures_say_why(cluster):
    cluster.add_driver(Locks)
    with pytest.raises(PodFailed, match=r"cannot start: .*it is jammed"):
        cluster.run_pod(config={"jam": True})
    with pytest.raises(PodFailed, match=r"is not scheduled: .*cannot allocate"):
        cluster.run_pod(count=3)
    with pytest.raises(InputError, match="<source 0>:3"):
        cluster.apply("apiVersion: v1\nkind: [\n")


def test_a_restart_prepares_nothing_again_and_a_reboot_does(cluster):
    cluster.add_driver(driver := Locks())
    first = cluster.run_pod(selector='device.attributes["locks.example.com"].index == 1')
    cluster.restart_kubelet()
    cluster.restart_drivers()
    assert (driver.calls, cluster.devices()) == (["+lock-1"], ["lock-0", "lock-1"])
    cluster.reboot()
    assert cluster.wait_for_pod(first.name) == first
    cluster.delete_pod(first.name)
    assert driver.calls == ["+lock-1", "+lock-1", "-lock-1"]


@pytest.mark.parametrize(
    "_", [None, pytest.param(None, marks=pytest.mark.cluster(release="1.34"))], ids=["taints", "none"]
)
def test_a_broken_device_is_avoided_until_it_is_repaired(cluster, _):
    cluster.add_driver(Locks)
    cluster.break_device("lock-0")
    assert cluster.run_pod().devices == ("lock-1",)
    cluster.repair_device("lock-0")
    assert cluster.run_pod().devices == ("lock-0",)


def test_a_pods_status_shows_its_broken_device_at_once(cluster):
    def health():
        [container] = cluster.get("Pod", held.name)["status"]["containerStatuses"]
        return [each["health"] for each in container["allocatedResourcesStatus"][0]["resources"]]

    cluster.add_driver(Locks)
    held = cluster.run_pod(count=2)
    assert health() == ["Unknown", "Unknown"]
    cluster.break_device("lock-1")
    assert health() == ["Healthy", "Unhealthy"]
    cluster.repair_device("lock-1")
    assert health() == ["Healthy", "Healthy"]


def test_config_goes_to_the_driver_of_the_class(cluster):
    cluster.add_driver(EXAMPLES / "dice.py")
    cluster.add_driver(Locks)
    with pytest.raises(PodFailed, match="it is jammed"):
        cluster.run_pod("locks.example.com", config={"jam": True})


def test_mistakes_are_named(cluster):
    with pytest.raises(ValueError, match="device-plugin, both, not 'device_plugin'"):
        cluster.add_driver(Locks, api="device_plugin")
    with pytest.raises(ValueError, match="there is no node 'node-7'"):
        cluster.devices("node-7")
    for _ in range(2):
        cluster.apply(pod("p"))
    with pytest.raises(InputError, match="default/p exists and cannot be changed"):
        cluster.apply(pod("p", claims=["c"]))


def test_the_device_plugin_api(cluster):
    cluster.add_driver(Locks, api="device-plugin")
    with pytest.raises(ValueError, match=r"a limit on locks\.example\.com/device"):
        cluster.run_pod()
    cluster.break_device("lock-0")
    cluster.apply(pod("p", limits={"locks.example.com/device": 1}))
    main = cluster.wait_for_pod("p").containers["main"]
    assert (main.env, main.mounts) == ({"LOCK": "lock-1"}, {"/keys": "/tmp"})


@pytest.mark.anyio
@pytest.mark.cluster(nodes=2)
async def test_an_async_test_on_two_nodes(async_cluster):
    await async_cluster.add_driver(Locks)
    assert {(await async_cluster.run_pod(count=2)).node for _ in range(2)} == {"node-1", "node-2"}


def test_a_program_as_the_driver(cluster):
    cluster.add_command(serve_command(EXAMPLES / "dice.py"))
    assert cluster.run_pod().containers["main"].env == {"DIE": "die-0"}


def test_leaving_unprepares():
    with Cluster() as cluster:
        cluster.add_driver(driver := Locks())
        cluster.run_pod()
    assert driver.calls == ["+lock-0", "-lock-0"]
    assert not cluster.kubeconfig.exists()


@pytest.mark.cluster(release="1.37")
def test_a_kubelet_of_1_37_hears_of_health_over_v1_with_the_message(cluster, monkeypatch):
    class Watched(Locks):
        def health(self, device):
            return Health()

    asked, watch = [], HealthClient.watch_timed
    monkeypatch.setattr(
        HealthClient, "watch_timed", lambda self, version: asked.append(version) or watch(self, version)
    )
    cluster.add_driver(Watched)
    held = cluster.run_pod()
    cluster.break_device("lock-0", "it is bent")
    [container] = cluster.get("Pod", held.name)["status"]["containerStatuses"]
    [shown] = container["allocatedResourcesStatus"][0]["resources"]
    assert (shown["health"], shown["message"], asked) == ("Unhealthy", "it is bent", ["v1.DRAResourceHealth"])
