"""A container runtime's NRI that a test works by hand, to see what a driver does."""

import asyncio
from contextlib import asynccontextmanager

from msgspec.structs import replace

from kubedevice.system.tasks import Background
from kubedevice.wire.nri import Container, Cpuset, Event, PluginClient, Sandbox


class Runtime:
    """Its sandboxes and containers outlast each `listening`, as across a restart."""

    def __init__(self, node, seconds=20):
        self._node, self.seconds = node, seconds
        self.sandboxes, self.containers, self.plugins = {}, {}, []
        node.timings.nri_retry = node.timings.sandbox_check = node.timings.sandbox_grace = 0.01

    @asynccontextmanager
    async def listening(self):
        async with Background() as background:
            server = await asyncio.start_unix_server(
                lambda *streams: background.start(self._serve(*streams)) and None, self._node.paths.nri_socket
            )
            try:
                yield self
            finally:
                server.close()

    async def _serve(self, reader, writer):
        plugin = PluginClient(reader, writer, self.seconds)

        async def greet():
            await plugin.registered.wait()
            await plugin.configure("test", "1")
            self._update(await plugin.synchronize(self.sandboxes.values(), self.containers.values()))
            self.plugins.append(plugin)

        try:
            async with Background() as background:
                background.start(greet())
                await plugin.run()
        finally:
            self.plugins = [each for each in self.plugins if each is not plugin]

    async def send(self, event, pod, container=None):
        return [await each.send(event, pod, container) for each in self.plugins if event in each.events]

    def add_sandbox(self, name="pod", sandbox_id="", host_network=False):
        """Without telling the plugins."""
        path = self._node.paths.kubelet_dir / f"netns-{sandbox_id or name}"
        if not host_network:
            path.touch()
        network = "" if host_network else str(path)
        pod = Sandbox(
            id=sandbox_id or name, uid=f"{name}-uid", namespace="default", name=name, network_namespace=network
        )
        self.sandboxes[pod.id] = pod
        return pod

    def drop_sandbox(self, pod):
        del self.sandboxes[pod.id]
        (self._node.paths.kubelet_dir / f"netns-{pod.id}").unlink(missing_ok=True)

    async def run(self, *arguments, **options):
        await self.send(Event.RunPodSandbox, pod := self.add_sandbox(*arguments, **options))
        return pod

    async def stop(self, pod):
        await self.send(Event.StopPodSandbox, replace(pod, network_namespace=None))
        self.drop_sandbox(pod)

    async def create(self, pod, name, prepared=None):
        """A container with the devices of a prepare's result, as the plugins leave it."""
        mounts = tuple(self._node.container(prepared).mounts) if prepared else ()
        container = Container(id=name, sandbox_id=pod.id, name=name, mounts=mounts)
        for reply in await self.send(Event.CreateContainer, pod, container):
            by_path = {each.container_path: each for each in (*container.mounts, *reply.mounts)}
            container = replace(container, mounts=tuple(by_path.values()), cpuset=_merged(container, reply.cpuset))
            self._update(reply.updates)
        self.containers[name] = container
        return container

    async def end(self, name):
        container = self.containers.pop(name)
        for reply in await self.send(Event.StopContainer, self.sandboxes[container.sandbox_id], container):
            self._update(reply.updates)

    def cpus(self):
        return {name: each.cpuset.cpus for name, each in self.containers.items()}

    def _update(self, updates):
        for name, cpuset in updates.items():
            self.containers[name] = replace(self.containers[name], cpuset=_merged(self.containers[name], cpuset))


def _merged(container, change):
    return Cpuset(change.cpus or container.cpuset.cpus, change.mems or container.cpuset.mems)


def can_start(container):
    """As runc finds: nothing is below /dev/null."""
    return not any(each.host_path.startswith("/dev/null/") for each in container.mounts)
