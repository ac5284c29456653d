"""The device plugins' resources in the Node's capacity and allocatable."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Mapping

from kubedevice.kube import ApiError, Client, Conflict, NotFound
from kubedevice.model.core import Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.system.tasks import backoff

log = logging.getLogger(__name__)

Counts = Mapping[str, tuple[int, int]]
"""By resource: all devices, and the healthy ones."""


class NodeReporter:
    def __init__(self, client: Client, node_name: str, counts: Callable[[], Counts]) -> None:
        self._client = client
        self._node_name = node_name
        self._counts = counts
        self._reported: Counts = {}
        self._writing = asyncio.Lock()
        self.changed = asyncio.Event()

    async def run(self) -> None:
        while True:
            self.changed.clear()
            for failures in itertools.count(1):
                try:
                    if self._counts() != self._reported:
                        await self.report()
                    break
                except ApiError as error:
                    log.warning("cannot update the node %s: %s", self._node_name, error)
                await asyncio.sleep(backoff(failures, 0.2, 10))
            await self.changed.wait()

    async def report(self) -> None:
        """Raises ApiError."""
        async with self._writing:
            while counts := self._counts():
                await self._write(counts)
                self._reported = counts
                if counts == self._counts():
                    return

    async def _write(self, counts: Counts) -> None:
        status = {
            "capacity": {name: str(count) for name, (count, _) in counts.items()},
            "allocatable": {name: str(count) for name, (_, count) in counts.items()},
        }
        try:
            await self._client.patch(Node, self._node_name, {"status": status}, status=True)
        except NotFound:
            with contextlib.suppress(Conflict):
                await self._client.create(Node(metadata=ObjectMeta(name=self._node_name)))
            await self._client.patch(Node, self._node_name, {"status": status}, status=True)
