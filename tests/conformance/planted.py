"""A sound driver on `wire` alone, into which one defect can be planted: `planted.py API DEFECT PLACES...`."""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

from kubedevice.wire import device_plugin, dra
from kubedevice.wire.device_plugin import Allocated, ListedDevice, MountSpec, Options, Registration
from kubedevice.wire.dra import HEALTH_VERSIONS, health_services, registration_service
from kubedevice.wire.rpc import Method, Service, serving
from kubedevice.wire.values import ClaimResult, DeviceHealth, PluginInfo, ResponseDevice, WireError

NAME = "planted.example.com"
DEVICES = [f"dev-{i}" for i in range(4)]
API, DEFECT = sys.argv[1:3]
REGISTRY, PLUGINS, DEVICE_PLUGINS, CDI, *NRI = map(Path, sys.argv[3:])
NODE, POD_UID = os.environ["NODE_NAME"], os.environ.get("POD_UID", "")
STATE = PLUGINS / NAME / "state.json"
TEMPORARY = Path(tempfile.gettempdir())
GUARD = "/.kubedevice/planted/"
TIMEOUTS = {"has a short health timeout": 1, "has a long health timeout": 600}


def has(defect):
    return defect == DEFECT


def write(path, value, in_place=False):
    draft = path if in_place else path.with_suffix(".tmp")
    with draft.open("w") as file:
        if in_place:
            file.write(" ")
            file.flush()
            time.sleep(0.3 if path == STATE else 0)
        json.dump(value, file)
    draft.replace(path)


def boot_id():
    is_told = not has("reads the kernel's boot id")
    return os.environ["KUBEDEVICE_BOOT_ID"] if is_told else Path("/proc/sys/kernel/random/boot_id").read_text()


def pod_claim_name(claim):
    name = claim.metadata.annotations.get("resource.kubernetes.io/pod-claim-name", "")
    return "" if has("ignores templates") or ("/" in name and not has("trusts the annotation")) else name


def metadata_mount(claim, request):
    main = request.partition("/")[0]
    place = f"resourceclaimtemplates/{name}" if (name := pod_claim_name(claim)) else f"resourceclaims/{claim.name}"
    return {
        "hostPath": str(STATE.with_name(f"{claim.metadata.uid}.{main}")),
        "containerPath": f"/var/run/kubernetes.io/dra-device-attributes/{place}/{main}/{NAME}-metadata.json",
        "options": ["bind", "rw" if has("mounts metadata writable") else "ro"],
    }


def write_metadata(claim, request, results):
    more = {"attributes": {"now": {"int": time.time_ns()}}} if has("changes metadata quietly") else {}
    devices = [{"driver": NAME, "pool": it.pool, "name": it.device} | more for it in results if it.request == request]
    content = {
        "apiVersion": f"metadata.resource.k8s.io/{'v1alpha1' if has('has only alpha metadata') else 'v1beta1'}",
        "kind": "DeviceMetadata",
        "metadata": {"name": claim.name, "namespace": claim.namespace, "uid": claim.metadata.uid, "generation": 1},
        "podClaimName": pod_claim_name(claim) or None,
        "requests": [
            {"name": request.partition("/")[0] if has("drops the alternative") else request, "devices": devices}
        ],
    }
    write(path := Path(metadata_mount(claim, request)["hostPath"]), content)
    path.chmod(0o644)


class Dra:
    def __init__(self, client):
        self.client, self.busy, self.prepares, self.streams = client, set(), 0, 0
        STATE.parent.mkdir(exist_ok=True)
        self.claims = self.load()

    def load(self):
        return json.loads(STATE.read_text()) if STATE.exists() and not has("forgets claims") else {}

    @contextmanager
    def state(self):
        with STATE.with_name("lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not has("forgets claims") and not has("reads its state once"):
                self.claims = self.load()
            yield self.claims
            write(STATE, self.claims, has("writes state in place"))

    async def prepare(self, refs):
        if has("hangs in prepare"):
            await asyncio.Future()
        if has("blocks while preparing"):
            time.sleep(2.5 if self.prepares else 0)
        if has("dies in prepare"):
            print("panic: nil map", flush=True)
            os._exit(3)
        return {ref.uid: await self.answer(self.prepare_one, ref) for ref in refs[: 1 if has("answers one") else None]}

    async def unprepare(self, refs):
        return {ref.uid: await self.answer(self.unprepare_one, ref) for ref in refs}

    async def answer(self, step, ref):
        try:
            return ClaimResult(await step(ref) or ())
        except Exception as error:
            if has("fails the whole call"):
                raise WireError(str(error)) from None
            return ClaimResult(error=repr(error))

    async def fetch(self, ref):
        from kubedevice.model.claims import ResourceClaim

        return await self.client.get(ResourceClaim, ref.name, ref.namespace)

    async def prepare_one(self, ref):
        overlaps, self.prepares = ref.uid in self.busy, self.prepares + 1
        if overlaps and has("stays busy when cancelled"):
            raise RuntimeError("in progress")
        self.busy.add(ref.uid)
        await asyncio.sleep(0.2 if has("stays busy when cancelled") or has("races") else 0)
        self.busy.discard(ref.uid)
        if API == "nri" and not NRI[0].exists() and not has("prepares without NRI"):
            raise RuntimeError("NRI is off")
        claim = await self.fetch(ref)
        if claim.metadata.uid != ref.uid and not has("ignores the uid"):
            raise ValueError("the claim was replaced")
        if has("needs config") and not claim.status.allocation.devices.config:
            raise ValueError("no config")
        results = claim.status.allocation.devices.results
        results = [each for each in results if each.driver == NAME or has("takes others' results")]
        names = [DEVICES[DEVICES.index(each.device)] for each in results]
        prefix = "x" if has("reuses CDI names") else ref.uid
        ids = [f"{prefix}-{i}" for i in range(len(names))]
        with self.state() as claims:
            known = claims.get(ref.uid)
            taken = {name for uid, each in claims.items() if uid != ref.uid for name in each["devices"]}
            if taken & set(names) and not has("gives a device twice"):
                raise RuntimeError("the device is taken")
            if not (known and has("sets up once")):
                (TEMPORARY / ref.uid).touch()
            if has("leaks on failure") and not CDI.is_dir():
                write(STATE, claims | {"nobody": {"devices": names}})
            is_fresh = not known or (known["boot"] != boot_id() and not has("writes CDI once"))
            if is_fresh and not has("writes no CDI"):
                self.write_spec(claim, ids, results)
            for each in results:
                write_metadata(claim, each.request, results)
            claims[ref.uid] = {"devices": names, "boot": boot_id()}
        if (known and has("answers nothing twice")) or (overlaps and has("races")):
            return ()
        return tuple(
            ResponseDevice(
                pool="" if has("names no pool") else each.pool,
                device=each.device,
                requests=(each.request if has("keeps the subrequest") else each.request.partition("/")[0],),
                share_id="made-up" if has("makes share IDs up") else each.share_id * (not has("omits share IDs")),
                cdi_ids=tuple(f"{NAME}/dev={it}" for it in [*ids[: has("shares the first ID")], id]),
            )
            for each, id in zip(results, ids, strict=True)
        )

    def write_spec(self, claim, ids, results):
        uid, configs = claim.metadata.uid, [each.opaque.parameters for each in claim.status.allocation.devices.config]
        set_up = {"hostPath": str(TEMPORARY / uid), "containerPath": "/set-up", "options": ["bind"]}
        edits = [{"mounts": [set_up, metadata_mount(claim, each.request)]} for each in results]
        for own, each in zip(edits, results if API == "nri" else (), strict=False):
            source = "/dev/null" if has("has no guard") else "/dev/null/away"
            own["mounts"].append({"hostPath": source, "containerPath": GUARD + each.device, "options": ["bind"]})
        spec = {
            "cdiVersion": "1.0.0" if has("claims a new CDI") else "0.5.0" if ids[0][0].isdigit() else "0.3.0",
            "kind": f"{NAME}/dev",
            "devices": [{"name": each, "containerEdits": own} for each, own in zip(ids, edits, strict=True)],
        }
        if has("writes invalid CDI") or {"mode": "untested"} in configs:
            spec["colour"] = "red"
        write(CDI / f"{uid}.json", spec, has("writes CDI in place"))

    async def unprepare_one(self, ref):
        if has("reads the claim to unprepare"):
            await self.fetch(ref)
        with self.state() as claims:
            if claims.pop(ref.uid) if has("refuses unknown claims") else claims.pop(ref.uid, None):
                for each in CDI.glob("*" if has("removes all CDI") else f"{ref.uid}.json"):
                    if not has("removes no CDI"):
                        each.unlink()
                for each in () if has("leaves metadata") else STATE.parent.glob(f"{ref.uid}.*"):
                    each.unlink()

    async def reports(self):
        self.streams += 1
        if self.streams > 20 and has("leaks health streams"):
            raise RuntimeError("no worker is left")
        while True:
            message = "x" * 2000 * has("has long health messages")
            yield [DeviceHealth(NODE, each, "healthy", message) for each in DEVICES[has("omits health") :]]
            await asyncio.sleep(1000 if has("reports health once") else 1.4 if DEFECT in TIMEOUTS else 0.2)

    async def publish(self):
        from kubedevice.model.meta import ObjectMeta
        from kubedevice.model.slices import PoolReference, ResourceSlice, SliceDevice, SliceSpec

        names = [] if has("has no devices") else DEVICES
        devices = tuple(SliceDevice(each, allow_multiple_allocations="share IDs" in DEFECT) for each in names)
        spec = SliceSpec(NAME, PoolReference(NODE, 1, 1), NODE, devices=devices)
        while True:
            if not await self.client.list(ResourceSlice):
                await self.client.create(ResourceSlice(ObjectMeta(name="planted"), spec))
            await asyncio.sleep(1000 if has("publishes once") else 0.1)


async def serve_dra(stack):
    from kubedevice.kube import connect

    driver = Dra(await stack.enter_async_context(connect()))
    tag = POD_UID * (3 if has("has a long socket name") else 1)
    endpoint, socket = PLUGINS / NAME / f"dra{POD_UID}.sock", REGISTRY / f"{'.' * has('hides its socket')}p{tag}.sock"
    if has("cannot rebind") and socket.exists():
        sys.exit("bind: address already in use")
    versions = (*dra.VERSIONS[:2][:: -1 if has("lists the old version first") else 1], HEALTH_VERSIONS[1])
    services = dra.dra_services(driver, dra.VERSIONS[: 1 if has("advertises too much") else 2])
    health = health_services(driver.reports)
    if has("has only health v1"):
        versions, health = (*versions[:2], HEALTH_VERSIONS[0]), health[:1]
    if has("speaks only alpha"):
        versions = dra.VERSIONS[2:]
    if DEFECT in TIMEOUTS:
        encode = dra._encode_health
        dra._encode_health = lambda each: encode(each) | {"health_check_timeout_seconds": TIMEOUTS[DEFECT]}
    info = PluginInfo(
        "DRAPlugin",
        NAME + "x" * has("has two names"),
        endpoint.name if has("has a relative endpoint") else str(endpoint),
        versions,
    )
    registration = registration_service(info, lambda refusal: refusal and has("exits when refused") and os._exit(1))
    if has("answers garbage"):
        registration = Service(registration.name, {Method("GetInfo", Garbage, Garbage): Garbage.answer})
    await stack.enter_async_context(serving([endpoint], [*services, *health]))
    if has("is strict about the authority"):
        await stack.enter_async_context(serving([inner := PLUGINS / "inner.sock"], [registration]))
        stack.callback((await asyncio.start_unix_server(lambda *ends: strict_proxy(*ends, inner), socket)).close)
    else:
        await stack.enter_async_context(serving([socket], [registration]))
    if has("removes all sockets"):
        stack.callback(lambda: [each.unlink() for each in REGISTRY.iterdir()])
    if has("leaves its socket"):
        stack.callback(os._exit, 0)
    if has("cleans up on shutdown"):
        stack.callback(shutil.rmtree, CDI)
    await asyncio.gather(driver.publish(), *([Pinner().serve()] if API == "nri" else []))


class Pinner:
    """An NRI plugin that gives the holder of dev-N the CPU N, and the other containers the rest of eight."""

    def __init__(self):
        from kubedevice.wire import nri

        self.nri, self.events, self.held, self.seen = nri, set(nri.Event), {}, set()

    async def serve(self):
        while True:
            with suppress(WireError):
                await self.nri.serve_plugin(NRI[0], NAME, self)
            await asyncio.sleep(1000 if has("connects once") else 0.05)

    def note(self, container):
        guards = [each for each in container.mounts if each.container_path.startswith(GUARD)]
        self.held[container.id] = [each.container_path[-1] for each in guards]
        return guards

    def cpusets(self):
        rest = [each for each in "01234567" if not any(each in held for held in self.held.values())]
        return {key: self.nri.Cpuset(",".join(held or rest)) for key, held in self.held.items()}

    async def synchronize(self, pods, containers, seconds):
        self.held, self.seen = {}, {each.id for each in pods}
        for each in containers:
            self.note(each)
            if has("forgets who is pinned"):
                self.held[each.id] = []
        return {} if has("never catches up") else self.cpusets()

    async def handle(self, event, pod, container, seconds):
        from kubedevice.wire.ttrpc import Refusal

        half_done, has_claim = STATE.with_name(pod.id), pod.name.startswith("claim")
        if event.name == "RunPodSandbox":
            self.seen.add(pod.id)
            half_done.touch()
            await asyncio.sleep(has_claim * (3 if has("is late") else 0.5 if has("cannot finish a start") else 0))
            half_done.unlink()
        elif event.name == "StopPodSandbox" and pod.id not in self.seen and has("refuses unknown sandboxes"):
            raise Refusal("no such sandbox")
        elif event.name == "StopContainer" and not has("keeps the CPUs"):
            self.held.pop(container.id, None)
            return self.nri.Reply(updates=self.cpusets())
        elif event.name == "CreateContainer":
            if (
                has("refuses its own pods" if has_claim else "refuses other pods")
                or (has("cannot finish a start") and half_done.exists())
                or (has("creates a container once") and pod.uid in self.seen)
            ):
                raise Refusal("it will not")
            self.seen.add(pod.uid)
            mounts = tuple(type(each)("/dev/null", each.container_path, ("bind",)) for each in self.note(container))
            own = (updates := self.cpusets()).pop(container.id)
            if not has_claim and has("overlooks later pods"):
                return self.nri.Reply()
            return self.nri.Reply(mounts=mounts, cpuset=own, updates=updates)
        return self.nri.Reply()


class Garbage:
    FromString = staticmethod(bytes)
    SerializeToString = staticmethod(bytes)

    @staticmethod
    async def answer(_request):
        return b"\xff\xff\xff"


async def strict_proxy(reader, writer, inner):
    async def pump(source, sink):
        with suppress(OSError):
            while (data := await source.read(65536)) and not (source is reader and b".sock" in data):
                sink.write(data)
        sink.close()

    inner_reader, inner_writer = await asyncio.open_unix_connection(inner)
    await asyncio.gather(pump(reader, inner_writer), pump(inner_reader, writer))


class Plugin:
    options = Options(pre_start=True, preference=True)

    def __init__(self):
        self.ids = [f"{each}-{uuid.uuid4()}" for each in DEVICES] if has("has random IDs") else DEVICES
        self.ids = [each * 20 for each in self.ids] if has("has long IDs") else self.ids
        self.allocated, self.starts = set(), 0
        if not has("sets up in Allocate"):
            (TEMPORARY / "set-up").touch()

    async def watch(self):
        ids = [f"{i:05}" * 100 for i in range(10_000)] if has("has a huge list") else self.ids
        devices = [ListedDevice(each, "healthy" if has("misspells health") else "Healthy") for each in ids]
        for each in [[it] for it in devices] if has("lists one by one") else [[] if has("has no devices") else devices]:
            yield each
        if not has("ends the stream"):
            await asyncio.Future()

    async def prefer(self, available, chosen, count):
        return list(dict.fromkeys([*([] if has("ignores must-include") else chosen), *available]))[:count]

    async def allocate(self, ids):
        if set(ids) - set(self.ids) and not has("allocates anything"):
            if has("dies of an unknown ID"):
                os._exit(2)
            raise WireError("unknown device")
        if self.allocated & set(ids) and has("allocates once"):
            raise WireError("already allocated")
        self.allocated |= set(ids)
        (TEMPORARY / "set-up").touch()
        return Allocated(mounts=(MountSpec("/set-up", str(TEMPORARY / "set-up"), True),))

    async def pre_start(self, ids):
        self.starts += 1
        if self.starts > 1 and has("pre-starts once"):
            raise WireError("already started")


async def serve_plugin(_stack):
    async def register():
        endpoint = str(socket) if has("registers a path") else socket.name
        registration = Registration("v1beta1", endpoint, "planted" if has("has no domain") else f"{NAME}/dev")
        while True:
            with suppress(WireError):
                async with device_plugin.KubeletClient(DEVICE_PLUGINS / "kubelet.sock") as kubelet:
                    return await kubelet.register(registration, plugin.options)
            if has("exits without a kubelet"):
                os._exit(1)
            await asyncio.sleep(0.05)
            if not socket.exists():
                return None

    plugin, socket = Plugin(), DEVICE_PLUGINS / "planted.sock"
    services = [device_plugin.plugin_service(plugin, "v1beta1")]
    if has("uses the plugin watcher"):
        services.append(registration_service(PluginInfo("DevicePlugin", f"{NAME}/dev", "", ("v1beta1",)), print))
        async with serving([REGISTRY / "planted.sock"], services):
            await asyncio.Future()
    if has("registers before serving"):
        await register()
    while True:
        async with serving([socket], services):
            await register()
            while socket.exists() or has("registers once"):
                await asyncio.sleep(0.02)


async def main():
    if has("starts only once"):
        (CDI.parent / "pid").touch(exist_ok=False)
    if has("starts children"):
        subprocess.Popen(["sleep", "600"])
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            await (serve_plugin if API == "plugin" else serve_dra)(stack)


asyncio.run(main())
