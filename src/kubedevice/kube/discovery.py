"""In which version the server has each kind. That changes when its control plane is upgraded."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kubedevice.kube.errors import Conflict, NoResourceMatch, NotFound, NotServed
from kubedevice.kube.replies import plurals_in
from kubedevice.kube.transport import Transport
from kubedevice.model.kinds import Kind

R = TypeVar("R")

TRUSTED_SECONDS = 300.0
_SERVERS = 3
"""How often each version is tried. During an upgrade, the servers behind one address answer differently."""


def root_of(kind: Kind, version: str) -> str:
    return f"/apis/{kind.group}/{version}" if kind.group else f"/api/{version}"


class Discovery:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._last_used: dict[Kind, str] = {}
        self._trusted: set[Kind] = set()
        self._missed: set[Kind] = set()
        self._plurals: dict[str, set[str]] = {}
        self._since = time.monotonic()
        self._asking = asyncio.Lock()

    async def in_served_version(self, kind: Kind, call: Callable[[str], Awaitable[R]]) -> R:
        """The result of `call(version)`. A server that lacks a version has done nothing, so writes are repeated too."""
        try:
            return await call(await self._version_to_try(kind))
        except NoResourceMatch:
            raise
        except NotServed as error:
            cause = error
        self._plurals.clear()
        # The call itself finds the version, since the server that answers a discovery may not be the next one asked.
        for version in _for_each_server(kind) if kind.group else ():
            try:
                result = await call(version)
            except NotServed as error:
                cause = error
                continue
            except (NotFound, Conflict):
                self._last_used[kind] = version
                raise
            self._last_used[kind] = version
            return result
        raise NotServed(f"{_not_served(kind)}: {cause}")

    async def best_version(self, kind: Kind) -> str:
        """As the server says now."""
        self._plurals.clear()
        return await self._discover(kind) if kind.group else kind.versions[0]

    async def _version_to_try(self, kind: Kind) -> str:
        if not kind.group:
            return kind.versions[0]
        if time.monotonic() - self._since > TRUSTED_SECONDS:
            self._since, self._trusted, self._plurals = time.monotonic(), set(), {}
        if kind not in self._trusted:
            try:
                await self._discover(kind)
            except NotServed:
                if kind not in self._last_used:
                    raise
        return self._last_used[kind]

    async def _discover(self, kind: Kind) -> str:
        """A miss is not remembered, since the kind may be turned on later."""
        async with self._asking:
            # Only the first miss is checked with every server, since an informer may ask for good.
            for version in (*kind.all_versions, *(() if kind in self._missed else _for_each_server(kind))):
                if kind.plural in await self._plurals_under(root_of(kind, version)):
                    self._last_used[kind] = version
                    self._trusted.add(kind)
                    self._missed.discard(kind)
                    return version
                self._plurals.pop(root_of(kind, version), None)
            self._missed.add(kind)
        raise (NotServed if kind in self._last_used else NoResourceMatch)(_not_served(kind))

    async def _plurals_under(self, root: str) -> set[str]:
        if root not in self._plurals:
            try:
                plurals = plurals_in(await self._transport.call("GET", root))
            except (NotServed, NotFound):
                return set()
            self._plurals[root] = plurals
        return self._plurals[root]


def _for_each_server(kind: Kind) -> list[str]:
    return [each for each in kind.all_versions for _ in range(_SERVERS)]


def _not_served(kind: Kind) -> str:
    resource = f"{kind.plural}.{kind.group}" if kind.group else kind.plural
    return f"the cluster does not serve {resource} in any of {', '.join(kind.all_versions)}"
