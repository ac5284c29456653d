"""`serve` as a process."""

import asyncio
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from kubedevice.drivers.fake import FakeGpus
from kubedevice.model.core import Node
from kubedevice.sdk.daemon.plugin import Plugin
from tests.support import manifests
from tests.support.daemon import register
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[3] / "examples"
HEAVY = {"kubedevice.cel", "kubedevice.allocator", "kubedevice.apiserver", "rich", "cel_expr_python", "re2"}
POOLS = {f"kubedevice.sdk.{each}" for each in ("api.controller", "controller", "dra.pools", "state.attachments")}
MAIN = """
import atexit, sys
from kubedevice.cli import main
atexit.register(lambda: print(*sys.modules))
sys.argv.insert(1, "serve")
main()
"""
STUCK = """
import pathlib, threading
from kubedevice import Device, Driver

class Stuck(Driver):
    name = "test.example.com"

    def __init__(self, method, sign):
        self.method, self.sign = method, pathlib.Path(sign)

    def hang_in(self, method):
        if method == self.method:
            self.sign.touch()
            threading.Event().wait()

    def discover(self):
        self.hang_in("discover")
        return [Device("a")]

    def prepare(self, grant):
        self.hang_in("prepare")
"""


@asynccontextmanager
async def serving(node, tmp_path, driver, *options):
    node.server.write_kubeconfig(tmp_path / "kubeconfig")
    arguments = [f"--driver={driver}", f"--kubeconfig={tmp_path / 'kubeconfig'}", f"--node-name={NODE}"]
    arguments += [f"--kubelet-dir={node.paths.kubelet_dir}", f"--cdi-dir={node.paths.cdi_dir}", "--log-level=warning"]
    arguments += [f"--driver-option={each}" for each in options]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", MAIN, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    if not await node.client.list(Node):
        node.server.restore(manifests.node(NODE))
    registering = asyncio.create_task(register(node))
    try:
        yield process
    finally:
        registering.cancel()
        await asyncio.gather(registering, return_exceptions=True)
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@on_a_node
async def test_the_dice_are_served_quietly_and_lightly_and_outlast_the_process(node, tmp_path, stop):
    node.driver_name = "dice.example.com"
    async with serving(node, tmp_path, EXAMPLES / "dice.py") as process:
        await eventually(node.published)
        async with node.dial() as kubelet:
            result = await kubelet.prepare(node.claim("c", "die-2"))
        process.send_signal(stop)
        modules, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")
    assert HEAVY.intersection(modules.decode().split()) == set()
    assert POOLS.intersection(modules.decode().split()) == set()
    assert not list(node.paths.kubelet_dir.rglob("*.sock"))
    container = node.container(result)
    assert container.env == {"DIE": "die-2"}
    assert [(each.path, each.host_path) for each in container.device_nodes] == [("/dev/die", "/dev/urandom")]


@on_a_node
async def test_the_lockers_are_released_after_a_kill(node, tmp_path):
    node.driver_name = "lockers.example.com"
    claim = node.claim("c", "locker-0", "locker-1")
    async with serving(node, tmp_path, EXAMPLES / "lockers.py", f"root={tmp_path}", "count=2"):
        await eventually(node.published)
        async with node.dial() as kubelet:
            [mount] = node.container(await kubelet.prepare(claim)).mounts
    assert Path(mount.host_path).is_dir()

    async def restarted():
        return len(await node.published()) == 4

    async with serving(node, tmp_path, EXAMPLES / "lockers.py", f"root={tmp_path}"):
        await eventually(restarted)
        async with node.dial() as kubelet:
            assert not (await kubelet.unprepare(claim)).error
    assert not Path(mount.host_path).exists()


@pytest.mark.parametrize("method", ["discover", "prepare"])
@on_a_node
async def test_a_stuck_driver_does_not_prevent_exit(node, tmp_path, method):
    (tmp_path / "stuck.py").write_text(STUCK)
    sign = tmp_path / "stuck"

    async def provoke():
        await eventually(node.published)
        async with node.dial() as kubelet:
            await kubelet.prepare(node.claim("c", "a"))

    async with serving(node, tmp_path, tmp_path / "stuck.py", f"method={method}", f"sign={sign}") as process:
        call = asyncio.create_task(provoke())
        await eventually(sign.exists)
        process.terminate()
        _, errors = await process.communicate()
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    assert (process.returncode, errors) == (0, b"")


@on_a_node
async def test_a_failing_discover_ends_the_process_with_one_line(node, tmp_path):
    (tmp_path / "bad.py").write_text(STUCK.replace('self.hang_in("discover")', "raise OSError('no bus')"))
    async with serving(node, tmp_path, tmp_path / "bad.py", "method=", "sign=") as process:
        _, errors = await process.communicate()
    assert (process.returncode, errors.decode()) == (
        1,
        f"error: the driver test.example.com cannot start: discover() raised OSError: no bus ({tmp_path}/bad.py:17)\n",
    )


@on_a_node
async def test_a_blocked_event_loop_is_reported_and_does_not_prevent_exit(node, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK.replace("def discover", "async def discover"))
    async with serving(node, tmp_path, tmp_path / "stuck.py", "method=discover", f"sign={tmp_path}/sign") as process:
        assert b"stuck.py:14): an `async def` must not block" in await process.stderr.readline()
        process.terminate()
        _, errors = await process.communicate()
    assert process.returncode == 1
    assert b"has not stopped within 5 s" in errors


@on_a_node
async def test_devices_are_published_anyway_if_no_kubelet_registers_the_driver(node, caplog):
    async with Plugin(FakeGpus(), node.client, node_name="typo", paths=node.paths, registration_wait=0.01):
        assert await node.published()
    assert f"Does one run, with the directory {node.paths.kubelet_dir}?" in caplog.text
    assert "the cluster has no node typo" in caplog.text


@on_a_node
async def test_publishing_waits_for_registration(node):
    plugin = Plugin(FakeGpus(), node.client, node_name=NODE, paths=node.paths, registration_wait=60)
    starting = asyncio.create_task(plugin.__aenter__())
    await eventually(lambda: list(node.paths.registry.glob("*.sock")))
    await asyncio.wait([starting], timeout=0.5)
    assert not await node.published()
    await register(node)
    await starting
    assert await node.published()
    await plugin.__aexit__(None, None, None)
