"""`kubedevice serve` as a process on a node of the test's own, listening on loopback."""

import asyncio
import json
import os
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kubedevice.model.core import Node
from kubedevice.wire.dra import RegistrationClient
from kubedevice.wire.values import WireError
from tests.support import manifests
from tests.support.node import NODE
from tests.support.waiting import eventually

_INHERITED = ("PATH", "HOME", "LANG")


async def fetch(port, path, method="GET"):
    """The status and the body."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    return int(head.split()[1]), body.decode()


async def register(node):
    """Accepts the DRA plugin as a kubelet does, once its socket is there."""

    async def accepted():
        for socket in node.paths.registry.glob("*.sock"):
            with suppress(WireError):
                async with RegistrationClient(socket) as registration:
                    await registration.notify()
                return True
        return False

    await eventually(accepted)


@dataclass
class Daemon:
    process: asyncio.subprocess.Process
    output: Path

    def log(self):
        return [json.loads(line) for line in self.output.read_text().split("\n")[:-1]]

    async def said(self, start):
        def found():
            messages = [each["msg"] for each in self.log() if each["msg"].startswith(start)]
            assert messages or self.process.returncode is None, self.output.read_text()
            return messages

        return (await eventually(found))[0]

    async def get(self, path):
        if not hasattr(self, "port"):
            self.port = int((await self.said("listening on")).rpartition(":")[2])
        return await fetch(self.port, path)

    async def metrics(self):
        _, text = await self.get("/metrics")
        samples = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}


def node_flags(node):
    paths = node.paths
    return [
        f"--kubelet-dir={paths.kubelet_dir}",
        f"--cdi-dir={paths.cdi_dir}",
        f"--plugin-directory={paths.device_plugins}",
    ]


async def dra_flags(node):
    if not await node.client.list(Node):
        node.server.restore(manifests.node(NODE))
    node.server.write_kubeconfig(kubeconfig := node.paths.kubelet_dir / "kubeconfig")
    return [f"--kubeconfig={kubeconfig}", f"--node-name={NODE}"]


@asynccontextmanager
async def daemon(node, *arguments, program=("-m", "kubedevice", "serve"), listen="127.0.0.1:0", **variables):
    """It sees only the given `variables`. With `listen=None` they, or the arguments, must keep it on loopback."""
    arguments = [*node_flags(node), "--log-format=json", *([f"--listen={listen}"] if listen else []), *arguments]
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | variables
    with tempfile.NamedTemporaryFile() as output:
        process = await asyncio.create_subprocess_exec(
            sys.executable, *program, *map(str, arguments), stdout=output, stderr=output, env=environment
        )
        try:
            yield Daemon(process, Path(output.name))
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()
