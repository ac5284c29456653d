"""A driver on the running event loop. It still speaks to the cluster over its sockets only."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kubedevice.cluster.runners import DriverNode, Runner
from kubedevice.drivers.completeness import has_own
from kubedevice.drivers.loading import (
    Loaded,
    construct_controller,
    construct_driver,
    device_classes,
    extended_resources,
)
from kubedevice.drivers.lookup import Classes, require_same_name
from kubedevice.kube import connect
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.sdk.state.prepared import Api, api_of
from kubedevice.wire.paths import NodePaths

if TYPE_CHECKING:
    from kubedevice.sdk.api.controller import Controller


_IDENTITY = "embedded"
"""Always the same, so that a controller which was killed takes its Lease back at once."""
_LEASE_SECONDS = 120
"""No other replica waits, and a busy machine or a debugger should not cost this one the lead."""


class InProcess(Runner):
    """Runs a Python driver, a controller or both in this process.

    `make` is called for each node and `make_controller` once, and both again at each restart.
    """

    def __init__(
        self, spec: str, make: Callable[[], Driver] | None, make_controller: "Callable[[], Controller] | None" = None
    ) -> None:
        self.spec, self.has_driver, self.has_controller = spec, bool(make), bool(make_controller)
        self.contexts: list[DriverContext] = []
        self._make, self._make_controller = make, make_controller
        self._stack = AsyncExitStack()

    @classmethod
    def of(cls, spec: str, classes: Classes, options: Mapping[str, str]) -> Self:
        """For the classes that a `--driver` names."""
        make = partial(construct_driver, spec, classes, options) if classes.driver else None
        return cls(spec, make, partial(construct_controller, spec, classes, options) if classes.controller else None)

    async def load(self, timeout: float) -> None:
        self.load_now()

    def load_now(self) -> Loaded:
        driver = self._make() if self._make else None
        controller = self._make_controller() if self._make_controller else None
        require_same_name(self.spec, driver, controller)
        self._first = first = Loaded(driver, controller)
        self.name, self.classes = first.name, device_classes(self.spec, *first.parts)
        self.extended_resources = extended_resources(self.spec, *first.parts)
        self.binds = controller is not None and (has_own(controller, "bind") or has_own(controller, "unbind"))
        return first

    async def serve(self, nodes: Sequence[DriverNode], timeout: float) -> Collection[str]:
        client = await self._stack.enter_async_context(connect(Path(nodes[0].kubeconfig)))
        try:
            if self._first.controller is not None:
                from kubedevice.sdk.controller.manager import ControllerManager

                manager = ControllerManager(
                    self._first.controller, client, identity=_IDENTITY, lease_seconds=_LEASE_SECONDS, adopts_slices=True
                )
                await self._stack.enter_async_context(manager)
            if self._make is None or self._first.driver is None:
                return ()
            for index, node in enumerate(nodes):
                plugin = Plugin(
                    self._make() if index else self._first.driver,
                    client,
                    node_name=node.node_name,
                    paths=NodePaths.under(Path(node.root)),
                    boot_id=node.boot_id or None,
                    settings=Settings(api=node.api, has_controller=self._first.controller is not None),
                )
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
