"""ttrpc, containerd's small gRPC, as NRI uses it: each end of one socket both calls and answers.

Every chunk on the socket begins with a channel and a length. A channel carries one end's requests and the answers to
them, each as a header and a protobuf envelope.
"""

import asyncio
import struct
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path

from google.protobuf.message import DecodeError

from kubedevice.system.protos import ProtoSchema
from kubedevice.system.tasks import Background
from kubedevice.wire.values import WireError

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_Request, _Response = _schema.message("Request"), _schema.message("Response")

_CHUNK = struct.Struct(">II")
"""The channel, and the length of what follows."""
_HEADER = struct.Struct(">IIBB")
"""The length of the envelope, the call's number, the type and the flags."""
_REQUEST, _RESPONSE = 1, 2
_UNKNOWN, _UNIMPLEMENTED = 2, 12
_GO_BUFFER = 4096
MAX_MESSAGE = 4 << 20

Handler = Callable[[str, bytes, float | None], Awaitable[bytes]]
"""Answers a method's request, which may come with the seconds that its caller will wait. Raises Refusal."""


class Refusal(WireError):
    """The other end has answered with an error. The connection is still good."""

    def __init__(self, message: str, status: int = _UNKNOWN) -> None:
        super().__init__(message)
        self.status = status

    @staticmethod
    def unimplemented(method: str) -> "Refusal":
        return Refusal(f"method {method} is not implemented", _UNIMPLEMENTED)


class Peer:
    """One end of a connection. It calls `service` on `channel`, and its handler answers whatever it is asked."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, channel: int, service: str, handler: Handler
    ) -> None:
        self._reader, self._writer = reader, writer
        self._channel, self._service, self._handler = channel, service, handler
        self._numbers = count(1, 2)
        self._calls: dict[int, asyncio.Future[bytes | None]] = {}

    async def run(self) -> None:
        """Reads until either end closes the connection. Raises WireError if the other does not speak ttrpc."""
        try:
            async with Background() as answering:
                await self._read(answering)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        except DecodeError as error:
            raise WireError(f"the other end does not speak ttrpc: {error}") from error
        finally:
            self.close()

    def close(self) -> None:
        self._writer.close()
        for each in self._calls.values():
            if not each.done():
                each.set_result(None)

    async def call(self, method: str, payload: bytes, timeout: float) -> bytes:
        """Raises Refusal, or another WireError if there is no answer."""
        request = _Request(service=self._service, method=method, payload=payload, timeout_nano=int(timeout * 1e9))
        number, envelope = next(self._numbers), None
        self._calls[number] = answer = asyncio.get_running_loop().create_future()
        try:
            if self._send(self._channel, number, _REQUEST, request.SerializeToString()):
                async with asyncio.timeout(timeout):
                    envelope = await answer
        except TimeoutError:
            raise WireError(f"{method} got no answer within {timeout:g} s") from None
        finally:
            del self._calls[number]
        if envelope is None:
            raise WireError(f"{method} got no answer: the connection is closed")
        if (response := _Response.FromString(envelope)).status.code:
            raise Refusal(response.status.message, response.status.code)
        return bytes(response.payload)

    async def _read(self, answering: Background) -> None:
        buffers = {1: bytearray(), 2: bytearray()}
        while True:
            channel, length = _CHUNK.unpack(await self._reader.readexactly(_CHUNK.size))
            if channel not in buffers or length > _HEADER.size + MAX_MESSAGE:
                raise DecodeError(f"it sent {length} bytes on channel {channel}")
            (buffer := buffers[channel]).extend(await self._reader.readexactly(length))
            while message := _take_message(buffer):
                number, kind, envelope = message
                if kind == _REQUEST:
                    answering.start(self._answer(channel, number, envelope))
                elif (call := self._calls.get(number)) and not call.done():
                    call.set_result(envelope)

    async def _answer(self, channel: int, number: int, envelope: bytes) -> None:
        request = _Request.FromString(envelope)
        try:
            payload = await self._handler(request.method, request.payload, request.timeout_nano / 1e9 or None)
            response = _Response(payload=payload)
        except Refusal as refusal:
            message = str(refusal).encode(errors="replace").decode()
            response = _Response(status={"code": refusal.status, "message": message})
        self._send(channel, number, _RESPONSE, response.SerializeToString())

    def _send(self, channel: int, number: int, kind: int, envelope: bytes) -> bool:
        """False if the connection is closed."""
        if self._writer.is_closing():
            return False
        message = _HEADER.pack(len(envelope), number, kind, 0) + envelope
        # Go drops the connection if a chunk is larger than its read: first a buffer's worth, and then all the rest.
        for chunk in filter(None, (message[:_GO_BUFFER], message[_GO_BUFFER:])):
            self._writer.write(_CHUNK.pack(channel, len(chunk)) + chunk)
        return True


def _take_message(buffer: bytearray) -> tuple[int, int, bytes] | None:
    """Removes the first message if it is whole, and returns its number, type and envelope."""
    if len(buffer) < _HEADER.size:
        return None
    length, number, kind, _ = _HEADER.unpack_from(buffer)
    if length > MAX_MESSAGE:
        raise DecodeError(f"it began a message of {length} bytes")
    if len(buffer) < (end := _HEADER.size + length):
        return None
    envelope = bytes(buffer[_HEADER.size : end])
    del buffer[:end]
    return number, kind, envelope
