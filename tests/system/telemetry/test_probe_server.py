import asyncio

import pytest

from kubedevice.system.telemetry.probe_server import (
    MOST_CONNECTIONS,
    Address,
    CannotListen,
    Page,
    listening,
    probe_page,
)
from tests.support.daemon import fetch

LOOPBACK = Address("127.0.0.1", 0)
PAGES = {"/good": lambda: probe_page([]), "/bad": lambda: probe_page(["one", "two"]), "/broken": lambda: Page(1 / 0)}


@pytest.mark.parametrize(
    ("text", "address"), [(":80", ("", 80)), ("localhost:0", ("localhost", 0)), ("[::1]:65535", ("::1", 65535))]
)
def test_addresses(text, address):
    assert Address.parse(text) == address
    assert str(Address.parse(text)) == text


@pytest.mark.parametrize("text", ["8080", "host", ":http", ":65536", ":-1", "::1:80", ":٣", "http://host:80"])
def test_what_is_no_address(text):
    with pytest.raises(ValueError, match="is not an address"):
        Address.parse(text)


@pytest.mark.parametrize(
    ("method", "path", "answer"),
    [
        ("GET", "/good?verbose", (200, "ok\n")),
        ("HEAD", "/good", (200, "")),
        ("GET", "/bad", (503, "one\ntwo\n")),
        ("GET", "/broken", (500, "Internal Server Error\n")),
        ("GET", "/", (404, "Not Found\n")),
        ("POST", "/good", (405, "Method Not Allowed\n")),
    ],
)
def test_answers(method, path, answer):
    async def main():
        async with listening(LOOPBACK, PAGES) as address:
            assert await fetch(address.port, path, method) == answer

    asyncio.run(main())


def test_silent_clients_keep_out_neither_a_probe_nor_the_exit():
    async def main():
        async with asyncio.timeout(5):
            async with listening(LOOPBACK, PAGES) as address:
                silent = [await asyncio.open_connection(*address) for _ in range(MOST_CONNECTIONS + 1)]
                assert await fetch(address.port, "/good") == (200, "ok\n")
                assert await silent[0][0].read() == b""
            for reader, writer in silent:
                assert await reader.read() == b""
                writer.close()

    asyncio.run(main())


@pytest.mark.parametrize(
    ("sent", "answer"), [(b"", b""), (b"GET /" + b"x" * 20_000, b"HTTP/1.0 400")], ids=["slow", "long"]
)
def test_a_request_that_never_ends_is_ended(sent, answer, monkeypatch):
    async def main():
        async with asyncio.timeout(20), listening(LOOPBACK, PAGES) as address:
            reader, writer = await asyncio.open_connection(*address)
            writer.write(sent)
            assert (await reader.read())[:12] == answer
            writer.close()

    monkeypatch.setattr("kubedevice.system.telemetry.probe_server.REQUEST_SECONDS", 20 if answer else 0.2)
    asyncio.run(main())


def test_a_malformed_request_is_refused_without_a_log_line(caplog):
    async def main():
        async with listening(LOOPBACK, PAGES) as address:
            assert (await fetch(address.port, "at all"))[0] == 400
            assert (await fetch(address.port, "/good", "not http"))[0] == 400

    asyncio.run(main())
    assert not caplog.records


def test_a_port_that_is_taken():
    async def main():
        async with listening(LOOPBACK, PAGES) as address:
            with pytest.raises(CannotListen, match=f"^cannot listen on {address}: Address already in use$"):
                await listening(address, PAGES).__aenter__()

    asyncio.run(main())
