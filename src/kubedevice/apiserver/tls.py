"""TLS for loopback. It is there because client-go sends no token without it."""

import asyncio
import datetime
import ipaddress
import ssl
import tempfile
from asyncio.sslproto import SSLProtocol

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_DAY = datetime.timedelta(days=1)


class _SmallBuffered(SSLProtocol):
    max_size = 4 << 10  # asyncio's 256 KiB for each connection is 128 MiB for 500 watches


class Identity:
    """A new key and a certificate for `host` that is its own authority. The key lives only in this process."""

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
