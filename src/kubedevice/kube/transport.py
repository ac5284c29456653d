"""JSON over HTTP to the API server: who we say we are, how long we wait, and what is tried again."""

import asyncio
import contextlib
import itertools
import random
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypedDict, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from kubedevice.kube.connections import Connections, Dial, Reply, Request, Reset, Silent
from kubedevice.kube.credentials import Credentials, Tls
from kubedevice.kube.errors import ApiError, Unreachable, from_reply
from kubedevice.kube.kubeconfig import Target, User, bad_config
from kubedevice.model.meta import Json

R = TypeVar("R")

CONCURRENT_CALLS = 16
LOCAL_WATCH_SECONDS = (300, 600)
RETRIES = 10
_SLOW_SECONDS = 1.0

Query = Mapping[str, str | int]


class _Page(TypedDict, total=False):
    """The reply to a list, whose items stay text."""

    items: list[msgspec.Raw] | None
    kind: Any
    metadata: Any
    listMeta: Any


_page_decoder = msgspec.json.Decoder(_Page)
_decoder = msgspec.json.Decoder(Json)


@dataclass(slots=True)
class Timings:
    """How long a client and its informers wait, in seconds. A change takes effect at the next call."""

    call: float = 70
    """For a reply. The server gives up after 60, and its own message says more than ours."""
    silence: float = 5
    """After so much a call is repeated on a new connection. That is soon enough to keep a lease of 15 s."""
    list_silence: float = 15
    watch: tuple[int, int] = (20, 25)
    """HTTP/1.1 has no ping, so the end of a watch stands in for one. The next goes on from there, without a list."""
    retry: float = 1
    exec_plugin: float = 300
    """It may be waiting for someone to log in with a browser."""
    discovery: float = 300
    """For so long we trust what the server has said about its versions."""
    first_backoff: float = 0.05
    """An informer's pause after its first failure."""
    outage: float = 5
    """An informer's failures are an outage once they last so long, and a watch that lasts so long was no failure."""


class Transport:
    """Sends JSON requests to one API server, and repeats them where that is safe.

    Calls share a few connections. A stream keeps one for as long as it lasts, and is not counted among them.
    """

    def __init__(self, target: Target, dial: Dial | None = None, timings: Timings | None = None) -> None:
        """Raises InputError."""
        self.timings = timings or Timings()
        self._server = target.cluster.server
        self._is_local = dial is not None  # so its connections cannot go silent
        self._headers = _headers_of(target)
        self._credentials = Credentials(target)
        self._turns = asyncio.Semaphore(CONCURRENT_CALLS)
        self._tls = Tls(target)
        self._connections = Connections(target, dial)

    async def close(self) -> None:
        await self._connections.close()

    def watch_seconds(self) -> int:
        """For how long to ask a watch to last. At random, so that a fleet's watches do not all end together."""
        return random.randint(*LOCAL_WATCH_SECONDS if self._is_local else self.timings.watch)

    async def call(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Json | None = None,
        media_type: str = "application/json",
        is_list: bool = False,
    ) -> Json:
        request = Request(method, _with_query(path, query))
        if body is not None:
            request = request._replace(headers=[("Content-Type", media_type)], content=msgspec.json.encode(body))
        silence = self.timings.list_silence if is_list else self.timings.silence

        async def read(reply: Reply, _tls: ssl.SSLContext) -> Json:
            return self._decode(await reply.read(), _page_decoder if is_list else _decoder)

        async with self._turns:
            return await self._exchange(request, read, silence if is_harmless_twice(method, body) else None)

    async def stream(self, path: str, query: Query, seconds: float) -> AsyncGenerator[Json, None]:
        """Each line of a reply that the server should end within `seconds`."""

        async def begun(reply: Reply, tls: ssl.SSLContext) -> tuple[Reply, ssl.SSLContext]:
            return reply, tls

        request = Request("GET", _with_query(path, query))
        reply, tls = await self._exchange(request, begun, self.timings.silence, seconds + self.timings.silence)
        try:
            async with contextlib.aclosing(reply.lines()) as lines:
                async for line in lines:
                    yield self._decode(line)
        except Silent:
            self._tls.retire(tls)
            raise

    async def _exchange(
        self,
        request: Request,
        take: Callable[[Reply, ssl.SSLContext], Awaitable[R]],
        repeat_after: float | None,
        silent_seconds: float | None = None,
    ) -> R:
        """What `take` makes of a successful reply.

        Without `repeat_after` the request cannot be repeated after silence, so it gets a new connection from the start.
        """
        is_fresh, is_renewed, began = repeat_after is None, False, time.monotonic()
        repeat_after = None if self._is_local else repeat_after
        for attempt in itertools.count():
            proof = await self._credentials.current(self.timings.exec_plugin)
            tls, timeout = self._tls.context(proof.certificate_and_key), repeat_after or self.timings.call
            signature = [("Authorization", proof.authorization)] if proof.authorization else []
            asked = time.monotonic()
            try:
                reply = await self._connections.ask(
                    request._replace(headers=[*self._headers, *signature, *request.headers]),
                    tls,
                    is_fresh=is_fresh,
                    answer_seconds=timeout,
                    silent_seconds=silent_seconds or timeout,
                )
                if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                    return await take(reply, tls)
                error: ApiError = from_reply(reply.status, await reply.read())
                pause = pause_after(reply.status, reply.retry_after, self.timings.retry)
            except Silent as silent:
                self._tls.retire(tls)  # what silenced one connection has often silenced all
                error, pause, repeat_after = silent, 0 if repeat_after else None, None
            except asyncio.CancelledError:
                if time.monotonic() - asked > _SLOW_SECONDS:  # a caller with a shorter timeout than ours has given up
                    self._tls.retire(tls)
                raise
            except Reset as reset:
                error, pause = reset, min(attempt, 1) * self.timings.retry if request.method == "GET" else None
            if error.code == HTTPStatus.UNAUTHORIZED and not is_renewed:
                self._credentials.rejected(proof)
                is_renewed = True
            elif (
                pause is None or attempt >= RETRIES or (pause and time.monotonic() + pause > began + self.timings.call)
            ):
                break
            else:
                await asyncio.sleep(pause)
        raise error

    def _decode(self, text: bytes, decoder: msgspec.json.Decoder[Any] = _decoder) -> Json:
        try:
            found: Json = decoder.decode(text)
            return found
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Unreachable(f"{self._server} does not answer like an API server: {error}") from error


def is_harmless_twice(method: str, body: Json | None) -> bool:
    """Whether it reads, or the server would refuse it the second time: the name is taken, or a precondition fails."""
    metadata, preconditions = ((body or {}).get(key) or {} for key in ("metadata", "preconditions"))
    guard = metadata.get("name" if method == "POST" else "resourceVersion") or preconditions.get("uid")
    return method == "GET" or bool(guard)


def pause_after(status: int, retry_after: str, default: float) -> float | None:
    """Seconds until the request is repeated, if the server asks for that."""
    seconds = int(retry_after) if retry_after.isascii() and retry_after.isdigit() and len(retry_after) < 9 else None
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return default if seconds is None else seconds
    return seconds if status >= HTTPStatus.INTERNAL_SERVER_ERROR else None


def _headers_of(target: Target) -> list[tuple[str, str]]:
    impersonation = _impersonation(target.user)
    if not all(value.isprintable() for _, value in impersonation):
        raise bad_config(target.source, "the user to impersonate has characters that a header cannot carry")
    encoding = "identity" if target.cluster.disable_compression else "gzip"
    return [("Accept", "application/json"), ("Accept-Encoding", encoding), ("User-Agent", "kubedevice"), *impersonation]


def _impersonation(user: User) -> list[tuple[str, str]]:
    named = [("Impersonate-User", user.impersonate), ("Impersonate-Uid", user.impersonate_uid)]
    return [
        *((name, value) for name, value in named if value),
        *(("Impersonate-Group", group) for group in user.impersonate_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.impersonate_extra.items()
            for value in values
        ),
    ]


def _with_query(path: str, query: Query | None) -> str:
    given = {key: value for key, value in (query or {}).items() if value}
    return f"{path}?{urlencode(given)}" if given else path
