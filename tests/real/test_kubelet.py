"""One story on our kubelet and on the real one. Run it inside tools/realcluster with ResourceHealthStatus on."""

import asyncio
import contextlib
import json
import subprocess

import msgspec
import pytest

from kubedevice.cdi.files import write_spec
from kubedevice.cdi.spec import ContainerEdits, Device, DeviceNode, Mount, Spec
from kubedevice.kube import connect
from kubedevice.kubelet import Kubelet
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Event, Node, Pod
from kubedevice.wire.device_plugin import ListedDevice, MountSpec
from kubedevice.wire.dra import health_services
from kubedevice.wire.dra_manager_state import FILE_NAME
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.pod_resources import PodResourcesClient
from kubedevice.wire.values import ClaimResult, DeviceHealth, ResponseDevice, WireError
from tests.support.api import running_api
from tests.support.embedded_kubelet import (
    DICE,
    RESOURCE,
    ScriptedDriver,
    ScriptedPlugin,
    asking,
    health_of,
    short_paths,
)
from tests.support.real import kubectl
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

CLAIMS = {"pair": {"left": "d0", "right": "d1"}, "shared": {"only": "d2"}, "jammed": {"only": "d3"}}
CARDS = [
    ListedDevice("a", numa_nodes=(0,)),
    ListedDevice("b", numa_nodes=(0, 1)),
    ListedDevice("c", numa_nodes=()),
    ListedDevice("d"),
    ListedDevice("e", numa_nodes=(1,)),
    ListedDevice("f", "Unhealthy"),
]


class RealNode:
    paths = NodePaths()

    def __init__(self, client):
        self.client = client

    def create(self, obj):
        kubectl("create", "-f", "-", stdin=json.dumps(obj))

    async def restart(self):
        await asyncio.to_thread(subprocess.run, ["restart-kubelet"], check=True)

    def edits(self, pod):
        def ctr(*arguments):
            return subprocess.check_output(["ctr", "-n", "k8s.io", "containers", *arguments], text=True)

        found = {}
        for each in ctr("list", "-q", f'labels."io.kubernetes.pod.uid"=={pod.metadata.uid}').split():
            info = json.loads(ctr("info", each))
            if name := info["Labels"].get("io.kubernetes.container.name"):
                spec = info["Spec"]
                found[name] = ours_only(
                    dict(entry.split("=", 1) for entry in spec["process"]["env"]),
                    [(node["path"], node["major"], node["minor"]) for node in spec["linux"].get("devices", ())],
                    [(mount["destination"], mount["source"], *mount["options"]) for mount in spec["mounts"]],
                )
        return found


class OurNode:
    def __init__(self, server, client, paths, life):
        self.client, self.paths, self.create, self._life = client, paths, server.restore, life

    async def restart(self):
        await self._life.aclose()
        self._kubelet = await self._life.enter_async_context(Kubelet(self.client, "node-1", self.paths))

    def edits(self, pod):
        return {
            each.name: ours_only(
                each.env,
                [(node.path, node.major, node.minor) for node in each.device_nodes],
                [(mount.container_path, mount.host_path, *mount.options) for mount in each.mounts],
            )
            for each in self._kubelet.containers(pod.metadata.uid).containers
        }


def ours_only(env, nodes, mounts):
    return {
        "env": {name: value for name, value in env.items() if name.startswith("TEST_")},
        "nodes": sorted(each for each in nodes if each[0].startswith("/dev/test-")),
        "mounts": sorted(each for each in mounts if each[0].startswith("/test-")),
    }


def using(name, *claims, **more):
    entries = [dict(zip(("name", "request"), each.split("/"), strict=False)) for each in claims]
    return {"name": name, "resources": {"claims": entries}, **more}


class Story:
    """`seen` gathers what must be the same on both nodes. We play the scheduler, so that the devices are the same."""

    def __init__(self, node):
        self.node, self.client, self.seen = node, node.client, {}
        self.driver = ScriptedDriver(node.paths)
        self.driver.override["prepare"] = self._prepare
        self.over = asyncio.Event()

    async def play(self):
        self._write_cdi()
        for name, requests in CLAIMS.items():
            wishes = [{"name": each, "exactly": {"deviceClassName": DICE}} for each in requests]
            self._create("resource.k8s.io/v1", "ResourceClaim", name, {"devices": {"requests": wishes}})
        async with self.driver.serving(extra=health_services(self._health)):
            await eventually(lambda: self.driver.statuses)
            async with self._plugin().serving() as plugin:
                await self._claims()
                await self._cards(plugin)
                await self._note_replies("before the restart")
                self.seen["checkpoint"] = await self._checkpoint()
                await self.node.restart()
                await eventually(lambda: len(self.driver.statuses) == 2)
            await self._after_restart()
            self.over.set()
        return self.seen

    async def _claims(self):
        own = {"env": [{"name": "TEST_DIE", "value": "own"}]}
        containers = [using("both", "pair/left", "pair/right", "common"), using("right", "pair/right", **own)]
        setup = using("setup", "pair/left", command=["true"])
        await self._run("dra", [*containers, using("none")], [setup], {"pair": "pair", "common": "shared"})
        await self._run("guest", [using("main", "common")], claims={"common": "shared"})
        self._note_calls("claims", self.driver)
        await self._run("watched", [using("main", "pair")], claims={"pair": "pair"})
        self.seen["health of a claim"] = await eventually(self._known_health)

        await self._submit("stuck", [using("main", "jammed")], claims={"jammed": "jammed"})
        self.seen["warnings of a failed prepare"] = await eventually(lambda: self._warnings("stuck"))
        await self._delete("stuck")
        self.driver.calls[:] = [each for i, each in enumerate(self.driver.calls) if each not in self.driver.calls[:i]]
        self._note_calls("a failed prepare", self.driver)

    async def _cards(self, plugin):
        await self._until_allocatable("before the restart")
        init = [asking(1, "sidecar", restartPolicy="Always"), asking(1, "setup", command=["true"])]
        own = [{"name": "TEST_OWN", "value": "own"}, {"name": "TEST_DIE", "value": "own"}]
        await self._run("cards", [asking(2, env=own), asking(1, "second")], init)
        self._note_calls("cards", plugin)
        self.seen["health of cards"] = health_of(await self.client.get(Pod, "cards"))

        await self._submit("greedy", [asking(2)])
        self.seen["rejection"] = (await self._reaches("greedy", "Failed")).status.reason
        self._note_calls("a rejected pod", plugin)

    async def _after_restart(self):
        await eventually(self._has_no_cards)
        async with self._plugin().serving() as plugin:
            await self._until_allocatable("after the restart")
            await self._note_replies("after the restart")
            await self._run("late", [using("main", "common"), asking(1, "card")], claims={"common": "shared"})
            self._note_calls("the driver after the restart", self.driver)
            self._note_calls("the plugin after the restart", plugin)
            await self._delete("dra", "guest", "watched", "cards", "greedy")
            self._note_calls("all but the last pod gone", self.driver)
            await self._delete("late")
            self._note_calls("all pods gone", self.driver)

    def _plugin(self):
        edits = {
            "env": {"TEST_OWN": "plugin", "TEST_DIE": "plugin"},
            "mounts": (MountSpec("/test-plugin", "/usr/share", True),),
            "cdi_ids": (f"{DICE}/die=for-cards",),
        }
        return ScriptedPlugin(self.node.paths, CARDS, edits=edits, pre_start=True, preference=True)

    def _write_cdi(self):
        devices = tuple(
            Device(
                name,
                ContainerEdits(
                    env=(f"TEST_DIE={name}",),
                    device_nodes=(DeviceNode(f"/dev/test-{name}", "/dev/zero"),),
                    mounts=(Mount("/usr/lib", f"/test-{name}", ("bind", "ro")),),
                ),
            )
            for name in ("d0", "d1", "d2", "for-cards")
        )
        write_spec(self.node.paths.cdi_dir / "story.json", Spec("0.5.0", f"{DICE}/die", devices))

    async def _prepare(self, claims):
        def result(name):
            devices = (
                ResponseDevice(pool="pool", device=die, requests=(request,), cdi_ids=(f"{DICE}/die={die}",))
                for request, die in CLAIMS[name].items()
            )
            return ClaimResult(error="jammed") if name == "jammed" else ClaimResult(tuple(devices))

        return {each.uid: result(each.name) for each in claims}

    async def _health(self):
        yield [DeviceHealth("pool", "d0", "unhealthy"), DeviceHealth("pool", "d1", "healthy")]
        await self.over.wait()

    def _create(self, version, kind, name, spec):
        self.node.create({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})

    async def _submit(self, name, containers, init=(), claims=None):
        image = {"image": "localhost/busybox:test"}
        spec = {
            "containers": [each | image for each in containers],
            "initContainers": [each | image for each in init],
            "resourceClaims": [{"name": key, "resourceClaimName": value} for key, value in (claims or {}).items()],
            "schedulerName": "the-test",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
        }
        self._create("v1", "Pod", name, spec)
        pod = await self.client.get(Pod, name)
        for each in (claims or {}).values():
            holders = msgspec.to_builtins((await self.client.get(ResourceClaim, each)).status.reserved_for)
            results = [{"request": r, "driver": DICE, "pool": "pool", "device": d} for r, d in CLAIMS[each].items()]
            status = {
                "allocation": {"devices": {"results": results}},
                "reservedFor": [*holders, {"resource": "pods", "name": name, "uid": pod.metadata.uid}],
            }
            await self.client.patch(ResourceClaim, each, {"status": status}, status=True)
        await self.client.bind(pod, "node-1")

    async def _run(self, name, *arguments, **options):
        await self._submit(name, *arguments, **options)
        pod = await self._reaches(name, "Running")
        self.seen[f"edits of {name}"] = self.node.edits(pod)
        self.seen[f"conditions of {name}"] = sorted(each.type for each in pod.status.conditions)

    async def _reaches(self, name, phase):
        async def there():
            await asyncio.sleep(0.05)
            pod = await self.client.get(Pod, name)
            return pod.status.phase == phase and pod

        return await eventually(there)

    async def _known_health(self):
        await asyncio.sleep(0.05)
        health = health_of(await self.client.get(Pod, "watched"))
        return "Unknown" not in str(health) and health

    async def _warnings(self, name):
        events = await self.client.list(Event)
        return {each.reason for each in events if (each.involved_object.name, each.type) == (name, "Warning")}

    async def _delete(self, *names):
        async def gone():
            await asyncio.sleep(0.05)
            return not {each.name for each in await self.client.list(Pod)} & {*names}

        for each in names:
            await self.client.delete(Pod, each)
        await eventually(gone)

    async def _counts(self):
        await asyncio.sleep(0.05)
        status = next((each.status for each in await self.client.list(Node)), Node().status)
        return [int(each.get(RESOURCE, 0)) for each in (status.capacity, status.allocatable)]

    async def _has_no_cards(self):
        return await self._counts() == [0, 0]

    async def _until_allocatable(self, when):
        async def reported():
            return (counts := await self._counts())[1] and counts

        self.seen[f"capacity {when}"] = await eventually(reported)

    def _note_calls(self, title, recorder):
        calls = [
            (verb, *(sorted(each) if isinstance(each, list) else each for each in rest))
            for verb, *rest in recorder.calls
        ]
        self.seen[f"calls: {title}"] = calls
        recorder.calls.clear()

    async def _note_replies(self, when):
        def in_order(pod):
            return pod._replace(
                containers=[each._replace(devices=sorted(each.devices, key=str)) for each in pod.containers]
            )

        socket = self.node.paths.pod_resources_socket
        async with PodResourcesClient(socket) as client, PodResourcesClient(socket, ("v1alpha1",)) as alpha:
            self.seen[f"List {when}"] = sorted(map(in_order, await client.pods()))
            self.seen[f"v1alpha1 List {when}"] = sorted(map(in_order, await alpha.pods()))
            self.seen[f"Get {when}"] = in_order(await client.pod("default", "cards"))
            self.seen[f"GetAllocatableResources {when}"] = sorted(await client.allocatable(), key=str)
            with pytest.raises(WireError) as refusal:
                await client.pod("default", "absent")
            self.seen[f"Get of no pod {when}"] = str(refusal.value)

    async def _checkpoint(self):
        data = json.loads((self.node.paths.kubelet_dir / FILE_NAME).read_text())["Data"]
        for each in (*await self.client.list(Pod), *await self.client.list(ResourceClaim)):
            data = data.replace(each.metadata.uid, each.name)
        data = json.loads(data)
        data["ClaimInfoStateList"].sort(key=lambda each: each["ClaimName"])
        return data


async def on_ours():
    async with short_paths() as paths, running_api() as (server, client), contextlib.AsyncExitStack() as life:
        node = OurNode(server, client, paths, life)
        await node.restart()
        return await Story(node).play()


async def on_the_real_one():
    async with connect() as client:
        return await Story(RealNode(client)).play()


def test_both_kubelets_make_the_same_calls_edits_and_replies():
    ours, real = asyncio.run(on_ours()), asyncio.run(on_the_real_one())
    assert real["calls: claims"] == [("prepare", ["pair", "shared"])]
    assert all(real["edits of cards"]["main"].values())
    differences = [f"{key}\n  ours: {ours[key]}\n  real: {real[key]}" for key in ours if ours[key] != real[key]]
    assert not differences, "\n".join(differences)
