"""A driver on the running event loop. It still speaks to the cluster over its sockets only."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from kubedevice.cluster.runners import DriverNode, Runner
from kubedevice.drivers.loading import device_classes, extended_resources
from kubedevice.kube import connect
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.sdk.state.prepared import Api, api_of
from kubedevice.wire.paths import NodePaths


class InProcess(Runner):
    """Runs a Python driver in this process. `make` is called for each node, and again at each restart."""

    def __init__(self, spec: str, make: Callable[[], Driver]) -> None:
        self.spec = spec
        self.contexts: list[DriverContext] = []
        self._make = make
        self._stack = AsyncExitStack()

    async def load(self, timeout: float) -> None:
        self.load_now()

    def load_now(self) -> Driver:
        self._first = self._make()
        self.name, self.classes = self._first.name, device_classes(self.spec, self._first)
        self.extended_resources = extended_resources(self.spec, self._first)
        return self._first

    async def serve(self, nodes: Sequence[DriverNode], timeout: float) -> Collection[str]:
        client = await self._stack.enter_async_context(connect(Path(nodes[0].kubeconfig)))
        for index, node in enumerate(nodes):
            plugin = Plugin(
                self._make() if index else self._first,
                client,
                node_name=node.node_name,
                paths=NodePaths.under(Path(node.root)),
                boot_id=node.boot_id or None,
                settings=Settings(api=node.api),
            )
            try:
                self.contexts.append((await self._stack.enter_async_context(plugin)).context)
            except DriverError as error:
                raise InputError(str(error)) from error
        return [self.name if each == "dra" else each for each in self.contexts[0].registered]

    async def release(self, timeout: float) -> None:
        for state in (context.state for context in self.contexts if context.settings.serves_device_plugin):
            for uid in [each.claim.uid for each in state.prepared_claims() if api_of(each.claim) is Api.DEVICE_PLUGIN]:
                try:
                    await state.release(uid)
                except (DriverError, OSError) as error:
                    raise InputError(str(error)) from error

    async def stop(self) -> None:
        self.contexts = []
        await self._stack.aclose()
