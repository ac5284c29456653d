import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from kubedevice import Device, Driver, Edits, Status, Version
from kubedevice.model.claims import POD_CLAIM_ANNOTATION, ResourceClaim
from kubedevice.sdk.api.errors import DriverError
from tests.support.node import on_a_node
from tests.support.waiting import eventually

ROOT = "/var/run/kubernetes.io/dra-device-attributes"
FILE = "test.example.com-metadata.json"


class Described(Driver):
    name = "test.example.com"

    def __init__(self, is_on=True, **edits):
        self.device_metadata, self.edits, self.grants = is_on, edits, []

    async def discover(self):
        return [
            Device("a", attributes={"v": Version("1.2.3"), "n": 0}, capacity={"m": 1}, numa_nodes=[1]),
            *map(Device, "bc"),
        ]

    async def prepare(self, grant):
        self.grants.append(grant)
        return Edits(**self.edits)

    async def update(self, **changes):
        await asyncio.wrap_future(self.update_metadata(self.grants[-1], **changes))


def objects(content):
    return [json.loads(each) for each in content.splitlines() if each.strip()]


def only_file(node, result):
    [mount] = node.container(result).mounts
    return Path(mount.host_path)


def seen(content):
    """The generation and the first device, on which both versions agree."""
    beta, alpha = objects(content)
    assert beta | {"apiVersion": "metadata.resource.k8s.io/v1alpha1"} == alpha
    return beta["metadata"]["generation"], beta["requests"][0]["devices"][0]


def left(node):
    return node.files(), list(node.paths.plugins.glob("*/dra-device-metadata/*"))


@on_a_node
async def test_each_request_has_a_read_only_file_in_both_versions(node):
    claim = node.claim("c", *({"device": each, "request": "gpu/big"} for each in "ab"), "c")
    driver = Described(attributes={"n": 7}, status=Status(interface="net1", ips=["192.0.2.1/24"]))
    umask = os.umask(0o077)
    try:
        async with node.running(driver) as kubelet:
            result = await kubelet.prepare(claim)
            gpu, main = node.container(result).mounts
            assert [(each.container_path, each.options) for each in (gpu, main)] == [
                (f"{ROOT}/resourceclaims/c/{each}/{FILE}", ("bind", "ro")) for each in ("gpu", "main")
            ]
            assert node.container(type(result)(result.devices[2:])).mounts == (main,)
            assert os.stat(gpu.host_path).st_mode & 0o777 == 0o644
            common = {
                "driver": driver.name,
                "pool": "node-1",
                "networkData": {"interfaceName": "net1", "ips": ["192.0.2.1/24"]},
            }
            own = {"resource.kubernetes.io/numaNode": {"int": 1}, "v": {"version": "1.2.3"}, "n": {"int": 7}}
            devices = [
                common | {"name": "a", "attributes": own},
                common | {"name": "b", "attributes": {"n": {"int": 7}}},
            ]
            assert objects(Path(gpu.host_path).read_text()) == [
                {
                    "apiVersion": f"metadata.resource.k8s.io/{version}",
                    "kind": "DeviceMetadata",
                    "metadata": {"name": "c", "namespace": "default", "uid": "c-uid", "generation": 1},
                    "requests": [{"name": "gpu/big", "devices": devices}],
                }
                for version in ("v1beta1", "v1alpha1")
            ]
            await kubelet.unprepare(claim)
    finally:
        os.umask(umask)
    assert left(node) == ([], [])


@on_a_node
async def test_names_from_users_stay_inside_their_directory(node):
    async with node.running(Described()) as kubelet:
        for annotation, uid, place in [
            ("gpu", "u", "resourceclaimtemplates/gpu"),
            ("../../../../etc", "u", "resourceclaims/c"),
            ("..", "../../up", "resourceclaims/c"),
            ("gpu\n", "/u", "resourceclaims/c"),
        ]:
            claim = node.claim("c", "b", uid=uid, annotations={POD_CLAIM_ANNOTATION: annotation})
            [mount] = node.container(await kubelet.prepare(claim)).mounts
            assert mount.container_path == f"{ROOT}/{place}/main/{FILE}"
            path = Path(mount.host_path).resolve()
            assert path.parents[1] == node.paths.driver_dir(Described.name) / "dra-device-metadata"
            assert objects(path.read_text())[0].get("podClaimName") == ("gpu" if annotation == "gpu" else None)
            await kubelet.unprepare(claim)
            await node.client.delete(ResourceClaim, "c", "default")
        refused = await kubelet.prepare(node.claim("d", {"device": "b", "request": ".."}))
        assert "can have no device metadata: the name '..'" in refused.error
    assert left(node) == ([], [])


@on_a_node
async def test_updates_reach_an_open_file_and_the_claim_and_outlast_a_restart(node):
    claim = node.claim("c", "b")
    async with node.running(driver := Described(), boot_id="1") as kubelet:
        path = only_file(node, result := await kubelet.prepare(claim))
        with path.open() as mounted:  # as a bind mount does, this holds on to the inode
            for _ in range(2):
                await driver.update(status=Status(ips=["192.0.2.1/24", "192.0.2.2/24"]))
            futures = [driver.update_metadata(driver.grants[0], attributes={"n": each}) for each in range(3)]
            await asyncio.wrap_future(futures[-1])
            await driver.update(status=Status(interface="x"))  # shorter than before
            generation, device = latest = seen(mounted.read())
        assert (generation, device["attributes"], device["networkData"]) == (
            6,
            {"n": {"int": 2}},
            {"interfaceName": "x"},
        )
        [status] = (await node.client.get(ResourceClaim, "c", "default")).status.devices
        assert status.network_data.interface_name == "x"
    with pytest.raises(DriverError, match="shutting down"):
        await driver.update(attributes={"n": 9})

    async with node.running(Described(), boot_id="1") as kubelet:
        assert await kubelet.prepare(claim) == result
        assert seen(path.read_text()) == latest

    shutil.rmtree(node.paths.cdi_dir)
    async with node.running(driver := Described(), boot_id="2") as kubelet:
        assert only_file(node, await kubelet.prepare(claim)) == path
        assert seen(path.read_text()) == (7, {"driver": driver.name, "pool": "node-1", "name": "b"})
        await kubelet.unprepare(claim)
        with pytest.raises(DriverError, match="not prepared for the claim default/c"):
            await driver.update(attributes={"n": 1})
    assert left(node) == ([], [])


@on_a_node
async def test_an_update_from_within_prepare_follows_it(node):
    class Eager(Described):
        def prepare(self, grant):
            self.done = self.update_metadata(grant, attributes={"n": 1})
            return Edits()

    async with node.running(driver := Eager()) as kubelet:
        path = only_file(node, await kubelet.prepare(node.claim("c", "b")))
        await asyncio.wrap_future(driver.done)
        assert seen(path.read_text())[1]["attributes"] == {"n": {"int": 1}}


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text(""), lambda path: path.write_text("[")])
@on_a_node
async def test_a_lost_file_is_written_again_at_the_start(node, damage):
    async with node.running(Described()) as kubelet:
        path = only_file(node, await kubelet.prepare(node.claim("c", "b")))
    before = path.read_text()
    damage(path)
    async with node.running(Described()):
        await eventually(lambda: path.exists() and path.read_text() == before)


@pytest.mark.parametrize("was_on", [True, False])
@on_a_node
async def test_a_prepared_claim_stays_as_it_is_when_the_option_changes(node, was_on):
    claim = node.claim("c", "b")
    async with node.running(Described(was_on)) as kubelet:
        before = node.container(await kubelet.prepare(claim))
    async with node.running(Described(not was_on)) as kubelet:
        assert node.container(await kubelet.prepare(claim)) == before
        assert len(before.mounts) == was_on
        await kubelet.unprepare(claim)
    assert left(node) == ([], [])


@on_a_node
async def test_files_that_no_claim_has_are_removed(node):
    async with node.running(Described()) as kubelet:
        kept, stray = [only_file(node, await kubelet.prepare(node.claim(each, each))) for each in "bc"]
    shutil.rmtree(node.paths.cdi_dir)
    (node.paths.driver_dir(Described.name) / "claims" / "c-uid.json").unlink()
    async with node.running(Described()):
        await eventually(lambda: not stray.parent.exists())
    assert kept.exists()


@on_a_node
async def test_bad_attributes_fail_the_claim_or_the_call(node):
    claim = node.claim("c", "b")
    async with node.running(driver := Described()) as kubelet:
        for attributes, words in [
            ({"a b": 1}, "'a b'"),
            ({"s": "x" * 65}, "64 bytes"),
            ({"f": 1.5}, "must be str"),
            ({"i": 2**63}, "64 bits"),
        ]:
            driver.edits = {"attributes": attributes}
            assert words in (await kubelet.prepare(claim)).error
            with pytest.raises(DriverError, match=words):
                await driver.update(attributes=attributes)
    assert left(node) == ([], [])
    with pytest.raises(DriverError, match="needs device_metadata = True"):
        Described(False).update_metadata(driver.grants[0])
