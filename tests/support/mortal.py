"""A driver process that can be killed anywhere, on hardware that notices a second holder.

Run as a program, it forks a driver for each line of its input, which is far quicker than starting Python.
"""

import asyncio
import errno
import itertools
import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from kubedevice import Device, Driver, Edits
from kubedevice.kube import connect_to
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.sdk.dra import server as dra_api  # noqa: F401 (loaded once, before the forks)
from kubedevice.wire.dra import DraClient
from kubedevice.wire.paths import NodePaths
from tests.support.kubelets import DraKubelet
from tests.support.node import NODE

DEVICES = "abcdef"


class Hardware(Driver):
    """A device in use is a link to its grant. While the file `slow-<device>` exists, its `prepare` does not end."""

    name = "test.example.com"
    device_metadata = True

    def __init__(self, root):
        self.root = root

    async def discover(self):
        return [Device(name) for name in DEVICES]

    def holder(self, grant):
        with suppress(FileNotFoundError):
            return os.readlink(self.root / grant.device.name)

    def check(self, grant):
        if (holder := self.holder(grant)) not in (None, grant.id):
            (self.root / f"CLASH of {holder} and {grant.id}").touch()

    async def prepare(self, grant):
        self.check(grant)
        with suppress(FileExistsError):
            os.symlink(grant.id, self.root / grant.device.name)
        await asyncio.sleep(0.001)
        while (self.root / f"slow-{grant.device.name}").exists():
            await asyncio.sleep(0.01)
        return Edits(env={grant.device.name: str(os.getpid())}, data=grant.id)

    async def unprepare(self, grant):
        self.check(grant)
        if self.holder(grant) == grant.id:
            os.unlink(self.root / grant.device.name)


def _sabotage(step, how):
    """Die before the n-th change to a file or device, or from the n-th write on have no room."""
    steps = itertools.count()

    def wrap(name):
        original = getattr(os, name)

        def wrapped(*arguments, **options):
            if name != "open" or arguments[1] & os.O_CREAT:
                if how == "die" and next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                if how == "full" and name in ("open", "fsync") and next(steps) >= step:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return original(*arguments, **options)

        setattr(os, name, wrapped)

    for name in ("open", "fsync", "replace", "unlink", "symlink"):
        wrap(name)


async def _serve(url, token, authority, root, hardware, instance, step=0, how=""):
    options = {"node_name": NODE, "paths": NodePaths.under(Path(root)), "settings": Settings(instance=instance)}
    driver = Hardware(Path(hardware))
    async with connect_to(url, token, authority) as client, Plugin(driver, client, publish=False, **options):
        _sabotage(step, how)
        print(os.getpid(), flush=True)
        await asyncio.Future()


class Instance:
    """One life after another of the same instance of the driver."""

    def __init__(self, node, hardware, name, forker):
        self._node, self._forker = node, forker
        server = node.server
        self._arguments = [server.url, server.token, server.authority, str(node.paths.kubelet_dir), str(hardware), name]
        self._socket = node.paths.dra_socket(Hardware.name, name)

    @asynccontextmanager
    async def life(self, *sabotage):
        """Ends with SIGKILL."""
        self._forker.stdin.write(json.dumps([*self._arguments, *sabotage]).encode() + b"\n")
        self.pid = int(await self._forker.stdout.readline())
        try:
            async with DraClient(self._socket) as dra:
                yield DraKubelet(dra)
        finally:
            self.kill()
            self._forker.stdin.write(b"reap\n")
            assert await self._forker.stdout.readline() == b"ended by 9\n"

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)


@asynccontextmanager
async def instance(node, hardware, name):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    forker = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, cwd=Path(__file__).parents[2], **pipes
    )
    try:
        yield Instance(node, hardware, name, forker)
    finally:
        forker.stdin.close()
        await forker.wait()


if __name__ == "__main__":
    while line := sys.stdin.readline():
        if not (child := os.fork()):
            try:
                asyncio.run(_serve(*json.loads(line)))
            finally:
                traceback.print_exc()
                print("failed", flush=True)
                os._exit(1)
        sys.stdin.readline()  # until then the child's pid cannot go to another process
        os.kill(child, signal.SIGKILL)  # also if the test has gone
        print("ended by", os.WTERMSIG(os.waitpid(child, 0)[1]), flush=True)
