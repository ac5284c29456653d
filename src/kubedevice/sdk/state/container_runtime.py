"""Finds out whether the node's container runtime injects CDI devices, so that no pod starts without its device."""

import asyncio
import json
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kubedevice.cdi.runtimes import Runtime, configured_cdi
from kubedevice.model.core import Node
from kubedevice.sdk.api.errors import DriverError
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.values import WireError

if TYPE_CHECKING:
    from kubedevice.kube import Client
    from kubedevice.sdk.events import Events

log = logging.getLogger(__name__)

CONFIG = Path("/etc/containerd/config.toml")
SOCKETS = (
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
)
NODE_SECONDS = 300.0
"""For how long the Node's word on its runtime is trusted, and between repeats of the warning."""
ANSWER_SECONDS = 2.0
_OWN_CONTAINERD = ("k3s", "k0s", "microk8s")
"""These bring a containerd whose config is elsewhere. Each shows in its version or in its kubelet's directory."""


class CdiSupport:
    """Asks containerd itself where its socket is in reach, as on the host. A pod has only its config file.

    The socket would give a pod every container on the node, so the printed DaemonSet does not mount it.
    """

    def __init__(self, paths: NodePaths, node_name: str, client: "Client | None", events: "Events | None") -> None:
        """Without an API server there is no Node to name the runtime, and no event."""
        self._paths, self._node_name, self._client, self._events = paths, node_name, client, events
        self._runtime: Runtime | None = None
        self._asked_at = self._warned_at = float("-inf")
        self._configured_off: Runtime | None = None
        """The runtime whose config file we have seen with CDI off."""

    async def require(self) -> None:
        """Raises DriverError, with what to change, if a container would not get its CDI devices."""
        if problem := await self._problem():
            self._asked_at = float("-inf")  # the remedy may be an upgrade
            raise DriverError(f"containers would start without their devices: {problem}")

    async def report(self) -> None:
        """Say at the start what would make every prepare fail."""
        with suppress(DriverError):  # each prepare asks again
            if problem := await self._problem():
                await self._warn("CDIDisabled", f"no pod can get a device through CDI: {problem}")

    async def _problem(self) -> str:
        runtime = await self._node_runtime()
        if release := runtime.needs_upgrade_to:
            return f"{runtime} has no CDI. Upgrade it to {release} or later"
        # A node without a word on its runtime, in a directory of its own, is not this machine's.
        may_be_containerd = runtime.name == "containerd" or (not runtime.name and self._is_real_node())
        is_on = await self._running_setting(runtime) if may_be_containerd else None
        if is_on is False:
            return f"{runtime} has CDI off. Set enable_cdi = true in containerd's config, and restart containerd"
        if is_on is None and may_be_containerd and self._config_applies(runtime):
            if (is_on := configured_cdi(CONFIG, runtime)) is False:
                self._configured_off = runtime
            # The file does not tell whether containerd has read it since.
            if self._configured_off == runtime:
                step = f"Set enable_cdi = true in {CONFIG}" if is_on is False else f"{CONFIG} has changed since"
                return f"{runtime} was found with CDI off. {step}; restart containerd, and then this driver"
        in_doubt = runtime.has_cdi_by_default is False or (not runtime.name and may_be_containerd)
        if is_on is None and in_doubt and time.monotonic() - self._warned_at > NODE_SECONDS:
            self._warned_at = time.monotonic()
            await self._warn(
                "CDIUnknown",
                f"cannot tell whether {runtime} has CDI on. If it is off, pods start without their devices. "
                "containerd 1.7 needs enable_cdi = true in its config, and Docker before 28.2 the feature cdi",
            )
        return ""

    def _is_real_node(self) -> bool:
        return self._paths.kubelet_dir == NodePaths().kubelet_dir or not self._config_applies(Runtime())

    def _config_applies(self, runtime: Runtime) -> bool:
        return not any(each in f"{runtime.version} {self._paths.kubelet_dir}" for each in _OWN_CONTAINERD)

    async def _node_runtime(self) -> Runtime:
        """Raises DriverError if the API server has never answered."""
        if not self._client or (self._runtime and time.monotonic() - self._asked_at < NODE_SECONDS):
            return self._runtime or Runtime()
        from kubedevice.kube import ApiError, Forbidden, NotFound

        try:
            async with asyncio.timeout(ANSWER_SECONDS if self._runtime else None):
                node = await self._client.get(Node, self._node_name)
            self._runtime = Runtime.parse(node.status.node_info.container_runtime_version)
        except (Forbidden, NotFound):
            self._runtime = self._runtime or Runtime()
        except (ApiError, TimeoutError) as error:
            if not self._runtime:
                raise DriverError(f"cannot learn which container runtime the node has: {error}") from error
        self._asked_at = time.monotonic()
        return self._runtime

    async def _running_setting(self, runtime: Runtime) -> bool | None:
        from kubedevice.wire.cri import RuntimeClient

        for socket in filter(os.path.exists, SOCKETS):
            with suppress(WireError, ValueError, KeyError, TypeError):
                async with RuntimeClient(Path(socket)) as client:
                    if not runtime.name or runtime.is_same_release(Runtime.parse(await client.version(ANSWER_SECONDS))):
                        return bool(json.loads(await client.config(ANSWER_SECONDS))["enableCDI"])
        return None

    async def _warn(self, reason: str, message: str) -> None:
        log.warning("%s", message)
        if self._events:
            await self._events.warn_node(reason, message)
