"""The API server's socket, certificate, token and lifetime."""

import asyncio
import base64
import datetime
import ipaddress
import json
import secrets
import socket
import ssl
import tempfile
from asyncio.sslproto import SSLProtocol
from contextlib import AbstractAsyncContextManager, ExitStack, closing
from pathlib import Path
from typing import Self

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kubedevice.apiserver.admission import Admission
from kubedevice.apiserver.endpoints.handler import Handler
from kubedevice.apiserver.endpoints.requests import Routes, parse_yaml
from kubedevice.apiserver.errors import StatusError
from kubedevice.apiserver.raw import at
from kubedevice.apiserver.registry import Registry
from kubedevice.apiserver.storage.disk import Disk
from kubedevice.apiserver.storage.store import HISTORY, Store
from kubedevice.kube.client import Client, connect_through
from kubedevice.model.configuration import DEFAULT, Configuration
from kubedevice.model.meta import Json
from kubedevice.model.validation.rules import SelectorCheck
from kubedevice.system.files import write_atomically

_DAY = datetime.timedelta(days=1)


class _SmallBuffered(SSLProtocol):
    max_size = 4 << 10  # asyncio's 256 KiB for each connection is 128 MiB for 500 watches


class SelfSignedCertificate:
    """A new key, and a certificate for `host` that is its own authority. The key lives only in this process.

    Even loopback needs TLS, because client-go sends no token without it.
    """

    def __init__(self, host: str) -> None:
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kubedevice")])
        hosts = [x509.IPAddress(ipaddress.ip_address(host)), x509.DNSName("localhost")]
        builder = x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - _DAY, now + 3650 * _DAY
        ).add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        self.certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.num_tickets = 0
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # OpenSSL takes a key only from a file
            file.write(self.certificate.encode() + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            self._context.load_cert_chain(file.name)

    def protect(self, protocol: asyncio.BaseProtocol) -> asyncio.BaseProtocol:
        """The server's side of one connection."""
        return _SmallBuffered(asyncio.get_running_loop(), protocol, self._context, None, server_side=True)  # type: ignore[arg-type]


_HOST = "127.0.0.1"
_NAME = "kubedevice"


def is_own_kubeconfig(path: Path) -> bool:
    """Whether `write_kubeconfig` made it. `kubectl config` may have rewritten it since, as YAML."""
    try:
        clusters = at(parse_yaml(path.read_bytes()), "clusters")
    except (OSError, StatusError):
        return False
    return isinstance(clusters, list) and [at(each, "name") for each in clusters] == [_NAME]


class ApiServer:
    """Serves over TLS on loopback, to whoever has the token, while its block lasts. A port in use raises OSError.

    With `data`, objects are kept in that directory; entering raises InputError if it is in use or unreadable.
    A watch can catch up on `history` changes of its kind.
    """

    def __init__(
        self,
        check_selector: SelectorCheck | None = None,
        *,
        configuration: Configuration = DEFAULT,
        data: Path | None = None,
        port: int = 0,
        history: int = HISTORY,
        runs_admission_plugins: bool = True,
    ) -> None:
        self.token = secrets.token_urlsafe(32)
        self._data = data
        self._certificate = SelfSignedCertificate(_HOST)
        self._port = port
        self._store = Store(history)
        self._registry = Registry(self._store, Admission(configuration, check_selector), runs_admission_plugins)
        self._handler = Handler(Routes(configuration), self._store, self._registry, self.token)
        self._stack = ExitStack()
        self._listener: asyncio.Server | None = None

    @property
    def url(self) -> str:
        return f"https://{_HOST}:{self._port}"

    @property
    def authority(self) -> str:
        """The certificate that clients must trust, in PEM."""
        return self._certificate.certificate

    def connect(self) -> AbstractAsyncContextManager[Client]:
        """A client for this process. It speaks HTTP over socket pairs, since TLS would add 300 KiB to each watch."""
        return connect_through(self._dial, self.token)

    async def __aenter__(self) -> Self:
        self._http = web.Server(self._handler, handler_cancellation=True, access_log=None)
        with ExitStack() as stack:
            self._listener = await asyncio.get_running_loop().create_server(
                lambda: self._certificate.protect(self._http()), _HOST, self._port, backlog=socket.SOMAXCONN
            )
            stack.callback(self._listener.close)
            self._port = self._listener.sockets[0].getsockname()[1]
            if self._data:
                self._store.attach(stack.enter_context(closing(Disk(self._data))))
            self._stack = stack.pop_all()
        self._save_soon()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Cuts every connection, since a watch would not end by itself. That cancels its handler."""
        if self._listener:
            self._listener.close()
        await asyncio.sleep(0)  # a connection that was just accepted joins the list
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()
        with self._stack:
            self._handler.save_unacknowledged()
            await self._http.shutdown(timeout=1)

    def restore(self, raw: Json, admit: bool = False) -> None:
        """Load an object of a dump as it is, with no defaults and no validation, in place of any namesake.

        It gets a resource version of this server, and a uid if it has none.
        Objects that are restored without a pause between them reach the data directory together, or not at all.
        With `admit` it goes through the admission plugins, which may raise StatusError.
        """
        if not self._store.unsaved:
            self._save_soon()
        self._registry.restore(raw, admit)

    async def _dial(self) -> socket.socket:
        if not self._listener or not self._listener.is_serving():
            raise ConnectionRefusedError("it is not running")
        ours, theirs = socket.socketpair()
        try:
            await asyncio.get_running_loop().connect_accepted_socket(self._http, ours)
        except BaseException:
            theirs.close()
            raise
        return theirs

    def _save_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self._handler.save_unacknowledged)

    def write_kubeconfig(self, path: Path) -> None:
        cluster = {"server": self.url, "certificate-authority-data": base64.b64encode(self.authority.encode()).decode()}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": _NAME, "cluster": cluster}],
            "users": [{"name": _NAME, "user": {"token": self.token}}],
            "contexts": [{"name": _NAME, "context": {"cluster": _NAME, "user": _NAME}}],
            "current-context": _NAME,
        }
        write_atomically(path, json.dumps(config, indent=2).encode(), mode=0o600)
