"""NRI's framing, against bytes laid out by hand. tests/real/test_nri.py has the real runtime."""

import asyncio
import struct
from contextlib import asynccontextmanager

import pytest

from kubedevice.wire.nri import Cpuset, Event, Reply, serve_plugin
from kubedevice.wire.values import WireError
from tests.support.node import short_directory


def field(number, content):
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


class Recorder:
    events = frozenset({Event.RunPodSandbox, Event.CreateContainer})

    def __init__(self):
        self.heard = []

    async def synchronize(self, pods, containers, seconds):
        self.heard.append([each.id for each in pods])
        return {f"container-{i}": Cpuset("0") for i in range(1000)}

    async def handle(self, event, pod, container, seconds):
        self.heard.append((event, pod.id))
        return Reply()


@asynccontextmanager
async def connected(plugin):
    """Gives a function that makes a call one byte at a time, and returns the chunks of its answer."""
    accepted = asyncio.Queue()
    with short_directory() as directory:
        server = await asyncio.start_unix_server(lambda *streams: accepted.put_nowait(streams), directory / "s")
        serving = asyncio.create_task(serve_plugin(directory / "s", "test", plugin))
        reader, writer = await accepted.get()

        async def chunk():
            channel, length = struct.unpack(">II", await reader.readexactly(8))
            return channel, await reader.readexactly(length)

        async def call(method, payload=b""):
            envelope = field(2, method) + field(3, payload)
            for byte in struct.pack(">IIBB", len(envelope), 1, 1, 0) + envelope:
                writer.write(struct.pack(">IIB", 1, 1, byte))
            chunks = [(await chunk())[1]]
            while sum(map(len, chunks)) < 10 + int.from_bytes(chunks[0][:4]):
                chunks.append((await chunk())[1])
            return chunks

        channel, registration = await chunk()
        assert (channel, b"RegisterPlugin" in registration) == (2, True)
        try:
            yield call, writer, serving
        finally:
            writer.close()
            server.close()
            await asyncio.wait([serving])


def test_a_plugin_takes_a_split_list_and_events_under_either_name():
    async def main():
        async with connected(plugin := Recorder()) as (call, _, _):
            assert (await call(b"Configure"))[0][10:] == field(2, b"\x10\x09")
            assert (await call(b"Synchronize", field(1, field(1, b"a")) + b"\x18\x01"))[0][10:] == field(2, b"\x10\x01")
            first, _ = await call(b"Synchronize", field(1, field(1, b"b")))
            assert len(first) == 4096
            await call(b"StateChange", b"\x08\x01" + field(2, field(1, b"old")))
            await call(b"RunPodSandbox", field(1, field(1, b"new")))
            assert (await call(b"UpdatePodSandbox"))[0][12:14] == b"\x08\x0c"
        assert plugin.heard == [["a", "b"], (Event.RunPodSandbox, "old"), (Event.RunPodSandbox, "new")]

    asyncio.run(asyncio.wait_for(main(), 60))


def test_another_protocol_on_the_socket_is_an_error():
    async def main():
        async with connected(Recorder()) as (_, writer, serving):
            writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            with pytest.raises(WireError, match="does not speak ttrpc"):
                await serving

    asyncio.run(asyncio.wait_for(main(), 60))
