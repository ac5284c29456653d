"""Small drivers for the SDK's tests, and ways to serve them on a test's node."""

from contextlib import asynccontextmanager

from kubedevice import Device, Driver, Edits, Health
from kubedevice.sdk.api.settings import Settings
from tests.support.kubelets import DevicePluginKubelet
from tests.support.waiting import eventually

HARDWARE = "needs the hardware /dev/x, which is"


class Recorder(Driver):
    """Notes each call, fails those in `failing`, and holds those in `gates` until their event is set."""

    name = "test.example.com"

    def __init__(self, *failing):
        self.calls, self.grants, self.failing, self.gates = [], [], set(failing), {}

    async def discover(self):
        return [Device("a"), Device("b"), Device("c"), Device("shared", shared=True)]

    async def note(self, verb, grant):
        self.calls.append(call := f"{verb} {grant.device.name}")
        self.grants.append(grant)
        if call in self.gates:
            await self.gates[call].wait()
        if call in self.failing:
            raise RuntimeError(f"cannot {call}")

    async def prepare(self, grant):
        await self.note("prepare", grant)
        return Edits(env={grant.device.name.upper(): "yes"}, data={"handle": grant.device.name})

    async def unprepare(self, grant):
        await self.note("unprepare", grant)


def returning(answer, method="prepare"):
    methods = {"name": Recorder.name, "discover": Recorder.discover, method: lambda self, _: answer()}
    return type("Returning", (Driver,), methods)()


class FixedDevices(Driver):
    name = "test.example.com"

    def __init__(self, devices):
        self.devices = devices

    def discover(self):
        if isinstance(self.devices, Exception):
            raise self.devices
        return self.devices


async def until_published(node, names):
    await eventually(lambda: is_published(node, *names))


class PluginRecorder(Driver):
    name = "test.example.com"
    health_hold_down = 0

    def __init__(self, devices=None, **edits):
        self.devices = devices or [Device(name, numa_nodes=[i // 2]) for i, name in enumerate("abcd")]
        self.edits, self.calls, self.broken = edits, [], set()

    async def discover(self):
        return self.devices

    async def prepare(self, grant):
        assert grant.claim is None or grant.request
        self.calls.append(f"+{grant.device.name}")
        if grant.device.name == "cursed":
            raise OSError("it is cursed")
        return Edits(env={grant.device.name.upper(): "1"}, **self.edits)

    async def unprepare(self, grant):
        self.calls.append(f"-{grant.device.name}")

    async def health(self, device):
        return Health("unhealthy" if device.name in self.broken else "healthy")


def served(node, driver, api="device-plugin", boot_id="first", **settings):
    return node.plugin(driver, settings=Settings(api=api, **settings), boot_id=boot_id)


@asynccontextmanager
async def registered(node, driver, kubelet=None, **options):
    async with (kubelet or DevicePluginKubelet(node.paths)).running() as kubelet, served(node, driver, **options):
        await eventually(lambda: kubelet.lists)
        yield kubelet


def copies(name, count, hardware="/dev/x"):
    return [Device(f"{name}-{i}", hardware=[hardware], shares_hardware=count > 1) for i in range(count)]


TWO_NAMES = [*copies("serial", 1), *copies("zigbee", 1)]


async def is_published(node, *names):
    return await node.published() == list(names)
