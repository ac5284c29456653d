"""HTTP/1.1 messages to and from bytes, with no I/O."""

from collections.abc import Iterable

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser


class BadMessage(Exception):
    pass


class HeadTooLarge(BadMessage):
    pass


def head(first_line: str, headers: Iterable[tuple[str, str]]) -> bytes:
    """Raises BadMessage, without quoting a value, which may be a secret."""
    lines = [first_line, *(f"{name}: {value}" for name, value in headers)]
    for line in lines:
        if "\r" in line or "\n" in line or "\0" in line:
            where = "the first line" if line is first_line else f"the header {line.partition(':')[0]}"
            raise BadMessage(f"{where} has a character that HTTP cannot carry")
    return "\r\n".join([*lines, "", ""]).encode()


class _Reader:
    """Reads one message. The parser calls the methods named `on_…`."""

    is_complete = False

    def _parse(self, parser: HttpRequestParser | HttpResponseParser, data: bytes) -> bool:
        """False if something follows the message. Raises BadMessage."""
        try:
            parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if self.is_complete:
                return False
            cause = "it switches to another protocol" if isinstance(error, HttpParserUpgrade) else str(error)
            raise BadMessage(f"what came is not HTTP/1.1 ({cause})") from None
        return True

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise BadMessage  # stops the parser


class RequestReader(_Reader):
    """It is complete at the end of the head: a body is never read."""

    def __init__(self, largest_head: int) -> None:
        self._parser = HttpRequestParser(self)
        self._room = largest_head
        self._unfinished = b""
        self.method = self.target = b""

    def feed(self, data: bytes) -> None:
        """Raises BadMessage. Lines may also end in a bare line feed, as when typed into netcat."""
        taken = self._unfinished + data[: self._room]
        self._room = max(0, self._room - len(data))
        self._unfinished = b"\r" if taken.endswith(b"\r") else b""
        self._parse(self._parser, taken.removesuffix(b"\r").replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
        if not self.is_complete and not self._room:
            raise HeadTooLarge("the request is too long")

    def close(self) -> None:
        """The parser refers to us, so both would stay until the next garbage collection."""
        del self._parser

    def on_url(self, piece: bytes) -> None:
        self.target += piece

    def on_headers_complete(self) -> None:
        self.method, self.is_complete = self._parser.get_method(), True


class ReplyReader(_Reader):
    """`status` is 0 until the head of the final reply has come. Whoever reads `body` empties it."""

    def __init__(self, largest_head: int) -> None:
        self._parser = HttpResponseParser(self)
        # Proxies send such things, and kubectl takes them.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._largest_head = largest_head
        self._fruitless_bytes = 0
        self._keeps_alive = False
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        """The names are in lower case."""
        self.body: list[bytes] = []

    def feed(self, data: bytes) -> None:
        """Raises BadMessage."""
        self._fruitless_bytes += len(data)
        if not self._parse(self._parser, data):
            self._keeps_alive = False
        if self._fruitless_bytes > self._largest_head:
            raise HeadTooLarge(f"more than {self._largest_head} bytes of headers")

    def feed_end(self) -> None:
        """The server has hung up after the head. Raises BadMessage unless that is how it ends this reply."""
        if b"content-length" in self.headers or b"transfer-encoding" in self.headers:
            raise BadMessage("the connection was closed in the middle of an answer")
        self.is_complete = True

    def start_next(self) -> bool:
        """Makes it ready for another reply, if this one has ended cleanly and the server allows another."""
        if not self.is_complete or not self._keeps_alive:
            return False
        self.status, self.headers, self.body, self.is_complete, self._keeps_alive = 0, {}, [], False, False
        return True

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else it is a trailer
            self.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._fruitless_bytes = status, 0
        else:
            self.headers.clear()

    def on_body(self, piece: bytes) -> None:
        self.body.append(piece)
        self._fruitless_bytes = 0

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete, self._keeps_alive, self._fruitless_bytes = True, self._parser.should_keep_alive(), 0
