import pytest

from kubedevice.system.http import BadMessage, HeadTooLarge, ReplyReader, RequestReader, head

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 4\r\n\r\nbody"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nb\r\n3;note=x\r\nody\r\n0\r\n"
LIMIT = 200


def fed(reader, data, step):
    for start in range(0, len(data), step):
        reader.feed(data[start : start + step])
    return reader


steps = pytest.mark.parametrize("step", [1, 7, 10_000])


@steps
@pytest.mark.parametrize(
    ("data", "is_reusable"),
    [
        (SIZED, True),
        (SIZED.replace(b"\r\n", b"\n"), True),
        (CHUNKED + b"\r\n", True),
        (CHUNKED.replace(b"\n1\r", b"\n1 \r") + b"\r\n", True),
        (CHUNKED.replace(b"OK\r\n", b"OK\r\nContent-Length: 1\r\n") + b"\r\n", True),
        (SIZED.replace(b"OK\r\n", b"OK\r\nFolded: a\r\n b\r\nOdd: \x01\r\n"), True),
        (CHUNKED + b"Content-Encoding: trailer\r\n\r\n", True),
        (b"HTTP/1.1 103 Hints\r\nContent-Encoding: hint\r\n\r\n" + SIZED, True),
        (SIZED.replace(b"1.1", b"1.0"), False),
        (SIZED.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"), False),
        (SIZED + b"HTTP/1.1 500 Unasked\r\nContent-Length: 1\r\n\r\nx", False),
        (SIZED + b"\0", False),
    ],
)
def test_a_reply_in_any_pieces(data, is_reusable, step):
    reply = fed(ReplyReader(LIMIT), data, step)
    assert (reply.status, b"".join(reply.body), reply.is_complete) == (200, b"body", True)
    assert b"content-encoding" not in reply.headers
    assert reply.start_next() == is_reusable
    if is_reusable:
        reply.feed(b"HTTP/1.1 204 Nothing\r\nRetry-After:  3 \r\n\r\n")
        assert (reply.status, reply.headers, reply.body, reply.is_complete) == (204, {b"retry-after": b"3"}, [], True)


def test_a_hang_up_ends_a_reply_that_has_no_length():
    reply = fed(ReplyReader(LIMIT), OK + b"\r\n" + b"x" * 10 * LIMIT, 7)
    assert not reply.is_complete
    reply.feed_end()
    assert (len(b"".join(reply.body)), reply.is_complete, reply.start_next()) == (10 * LIMIT, True, False)


@pytest.mark.parametrize("data", [SIZED[:-1], CHUNKED, CHUNKED[:-3]])
def test_a_hang_up_cuts_any_other_short(data):
    reply = fed(ReplyReader(LIMIT), data, 7)
    assert not reply.start_next()
    with pytest.raises(BadMessage, match="in the middle"):
        reply.feed_end()


@steps
@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"SSH-2.0\r\n", BadMessage),
        (OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", BadMessage),
        (CHUNKED[:-3] + b"nonsense\r\n", BadMessage),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n", BadMessage),
        (OK + b"Long: " + b"x" * LIMIT, HeadTooLarge),
        (OK + b"Many: x\r\n" * LIMIT, HeadTooLarge),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * LIMIT, HeadTooLarge),
    ],
)
def test_what_is_no_reply(data, error, step):
    with pytest.raises(error):
        fed(ReplyReader(LIMIT), data, step)


def test_trailers_cannot_grow_for_ever():
    with pytest.raises(HeadTooLarge):
        fed(ReplyReader(LIMIT), CHUNKED + b"Long: " + b"x" * 2 * LIMIT, 7)


@steps
@pytest.mark.parametrize(
    "data",
    [
        b"GET /a?b HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET /a?b HTTP/1.1\nHost: x\n\n",
        b"GET /a?b HTTP/1.0\n\n",
        b"GET /a?b HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        b"GET /a?b HTTP/1.1\r\nHost: x\r\n\r\nHEAD /second HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET /a?b HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n",
    ],
)
def test_a_request_in_any_pieces(data, step):
    request = fed(RequestReader(LIMIT), data, step)
    assert (request.method, request.target, request.is_complete) == (b"GET", b"/a?b", True)


@steps
@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"GET /a\rb HTTP/1.1\r\n\r\n", BadMessage),
        (b"GET /" + b"x" * LIMIT + b" HTTP/1.1\r\n\r\n", HeadTooLarge),
        (b"\r\n" * LIMIT, HeadTooLarge),
    ],
)
def test_what_is_no_request(data, error, step):
    with pytest.raises(error):
        fed(RequestReader(LIMIT), data, step)


def test_a_head():
    assert (
        head("GET / HTTP/1.1", [("Impersonate-User", "é")]) == "GET / HTTP/1.1\r\nImpersonate-User: é\r\n\r\n".encode()
    )


@pytest.mark.parametrize("character", "\r\n\0")
def test_no_value_can_add_a_header(character):
    with pytest.raises(BadMessage, match=r"^the header Name has (?!.*secret)"):
        head("GET / HTTP/1.1", [("Name", f"secret{character}Other: x")])
    with pytest.raises(BadMessage, match="the first line"):
        head(f"GET /{character} HTTP/1.1", [])
