"""gRPC on Unix sockets: the only module that touches grpcio."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from msgspec import Struct

from kubedevice.system.protos import ProtoSchema
from kubedevice.system.telemetry import tracing
from kubedevice.wire.paths import MAX_SOCKET_PATH, fits_socket
from kubedevice.wire.values import WireError

# grpcio reads these as it loads. Left alone, it writes to standard error whenever the process starts a child.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

_GRACE_SECONDS = 1
_WORTH_A_TRACE = ("NodePrepareResources", "NodeUnprepareResources", "Allocate", "PreStartContainer")
"""The other calls only continue one."""
# Pings that measure a link's bandwidth tell nothing of a Unix socket, and each wakes all of grpcio's threads.
_NO_PINGS = ("grpc.http2.bdp_probe", 0)
_CHANNEL_OPTIONS = (
    _NO_PINGS,
    ("grpc.enable_http_proxy", 0),
    # A new channel must not inherit the back-off of an old one to the same path.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


class Method(Struct, frozen=True):
    """A call and its message classes."""

    name: str
    request: Any
    response: Any
    streams: bool = False
    """Whether the server answers with a stream."""

    @staticmethod
    def of(schema: ProtoSchema, name: str) -> "Method":
        """The call as a service in the .proto file declares it."""
        [call] = (each for it in schema.file.services_by_name.values() for each in it.methods if each.name == name)
        request, response = schema.message(call.input_type.name), schema.message(call.output_type.name)
        return Method(name, request, response, call.server_streaming)


class Service(Struct, frozen=True):
    """A gRPC service, whose `name` includes the package.

    Each handler takes a request message and returns a response message. That of a streaming method is an async
    generator. A WireError reaches the caller with its code.
    """

    name: str
    handlers: Mapping[Method, Callable[[Any], Any]]


@asynccontextmanager
async def serving(sockets: Sequence[Path], services: Sequence[Service]) -> AsyncIterator[None]:
    """Serve every service on every socket. The sockets appear in order, already answering, and go in reverse.

    grpcio unlinks the path that it bound when it stops, even if a successor has taken that path. So it binds
    a hidden name, which is then renamed over whatever is there, and we remove the socket only if it is still ours.
    """
    for path in sockets:
        _check_length(path)
    server = grpc.aio.server(handlers=[_generic_handler(service) for service in services], options=[_NO_PINGS])
    async with AsyncExitStack() as stack:
        stack.push_async_callback(server.stop, _GRACE_SECONDS)
        drafts = [_bind_hidden(server, path, stack) for path in sockets]
        await server.start()
        for draft, path in zip(drafts, sockets, strict=True):
            try:
                inode = draft.stat().st_ino
                draft.replace(path)
            except OSError as error:
                raise WireError(f"cannot serve on {path}: {error.strerror}") from error
            stack.callback(_unlink_if_same, path, inode)
        yield


def _check_length(path: Path) -> None:
    if not fits_socket(path):
        raise WireError(
            f"the socket path {path} is longer than the {MAX_SOCKET_PATH} bytes that the system allows: "
            "use a shorter directory"
        )


def _bind_hidden(server: grpc.aio.Server, path: Path, stack: AsyncExitStack) -> Path:
    draft = path.with_name(f".{os.urandom(3).hex()}")
    _check_length(draft)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch()  # says why a directory is unusable, which grpcio does not
        draft.unlink()
        server.add_insecure_port(_address(draft))
        stack.callback(draft.unlink, missing_ok=True)
        draft.chmod(0o600)
    except OSError as error:
        raise WireError(f"cannot serve on {path}: {error.strerror}") from error
    except RuntimeError as error:
        raise WireError(f"cannot serve on {path}: {error}") from error
    return draft


def _unlink_if_same(path: Path, inode: int) -> None:
    with suppress(FileNotFoundError):
        if path.stat().st_ino == inode:
            path.unlink()


def _address(path: Path) -> str:
    return f"unix:{quote(os.fsencode(path.absolute()))}"


def _generic_handler(service: Service) -> grpc.GenericRpcHandler:
    def handler(method: Method, handle: Callable[[Any], Any]) -> Any:
        async def unary(request: Any, context: Any) -> Any:
            try:
                with _answering(service, method, context):
                    return await handle(request)
            except WireError as error:
                await context.abort(grpc.StatusCode[error.code], str(error))

        async def stream(request: Any, _context: Any) -> AsyncIterator[Any]:
            async with aclosing(handle(request)) as responses:
                async for response in responses:
                    yield response

        codecs = method.request.FromString, method.response.SerializeToString
        if method.streams:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)

    methods = {method.name: handler(method, handle) for method, handle in service.handlers.items()}
    return grpc.method_handlers_generic_handler(service.name, methods)


def _answering(service: Service, method: Method, context: Any) -> tracing.Span:
    if not (tracer := tracing.tracer):
        return tracing.NO_SPAN
    return tracer.answering(service.name, method.name, context.invocation_metadata(), method.name in _WORTH_A_TRACE)


class Connection:
    """The calling side of a socket. It dials at the first call, and again after the server has restarted."""

    def __init__(self, socket: Path, largest_answer: int = 4 << 20, authority: str = "localhost") -> None:
        _check_length(socket)
        self.socket = socket
        self._calls: set[asyncio.Future[None]] = set()
        options = ("grpc.max_receive_message_length", largest_answer), ("grpc.default_authority", authority)
        self._channel = grpc.aio.insecure_channel(_address(socket), (*_CHANNEL_OPTIONS, *options))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def dial(self, timeout: float) -> None:
        """Wait for a server that may not be listening yet. Raises WireError."""
        try:
            async with asyncio.timeout(timeout):
                await self._channel.channel_ready()
        except TimeoutError:
            raise WireError(f"nothing answered on {self.socket} within {timeout:g} s", "UNAVAILABLE") from None

    async def connectivity(self) -> AsyncIterator[bool]:
        """Keep dialling, and tell whenever that succeeds or fails."""
        while True:
            state = self._channel.get_state(try_to_connect=True)
            if state in (grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE):
                yield state is grpc.ChannelConnectivity.READY
            await self._channel.wait_for_state_change(state)

    async def drain(self) -> None:
        """Wait for the calls that are under way. Closing would cancel those who wait for them."""
        if self._calls:
            await asyncio.wait(self._calls)

    async def _call(self, service: str, method: Method, request: Any, timeout: float) -> Any:
        call: Any = self._channel.unary_unary(
            f"/{service}/{method.name}", method.request.SerializeToString, method.response.FromString
        )
        self._calls.add(done := asyncio.Future[None]())
        tracer = tracing.tracer
        with tracer.calling(service, method.name, method.name in _WORTH_A_TRACE) if tracer else tracing.NO_SPAN:
            try:
                response = await call(request, timeout=timeout, metadata=tracer.headers() if tracer else None)
            except grpc.aio.AioRpcError as error:
                raise _failure(method, error, timeout) from None
            finally:
                self._calls.remove(done)
                done.set_result(None)
        return _decoded(method, response)

    async def _stream(self, service: str, method: Method, request: Any) -> AsyncGenerator[Any, None]:
        """Ends when the server ends it. Close it to hang up."""
        opener: Any = self._channel.unary_stream(
            f"/{service}/{method.name}", method.request.SerializeToString, method.response.FromString
        )
        call = opener(request)
        try:
            async for response in call:
                yield _decoded(method, response)
        except grpc.aio.AioRpcError as error:
            raise _failure(method, error, None) from None
        finally:
            call.cancel()


def _failure(method: Method, error: grpc.aio.AioRpcError, timeout: float | None) -> WireError:
    code = error.code().name
    is_late = code == "DEADLINE_EXCEEDED" and timeout is not None
    cause = f"no answer within {timeout:g} s" if is_late else f"{code}: {error.details()}"
    return WireError(f"{method.name}: {cause}", code)


def _decoded(method: Method, response: Any) -> Any:
    if response is None:
        raise WireError(f"{method.name}: the answer cannot be decoded", "INTERNAL")
    return response
