"""The TLS context for the API server, which follows rotations of the authority and of our certificate."""

import logging
import re
import ssl
import tempfile
from pathlib import Path

from kubedevice.kube.kubeconfig import Target, bad_config
from kubedevice.model.problems import InputError

log = logging.getLogger(__name__)

_CERTIFICATE = re.compile(rb"^-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.MULTILINE)


class Tls:
    """Connections are pooled by context, so none from before a new context is used again."""

    def __init__(self, target: Target) -> None:
        """Raises InputError."""
        self._target = target
        self._in_use, self._complaint = (self._read_authority(), b""), ""
        self._context = self._new_context(*self._in_use)

    def context(self, certificate_and_key: bytes) -> ssl.SSLContext:
        """Files that are half way through a rotation leave the last good context in use."""
        try:
            authority = self._read_authority()
        except InputError:
            authority = self._in_use[0]
        if (wanted := (authority, certificate_and_key)) != self._in_use:
            try:
                self._context, self._in_use = self._new_context(*wanted), wanted
            except InputError as error:
                if certificate_and_key and not self._in_use[1]:
                    raise
                if self._complaint != str(error):
                    log.warning("%s; keeping the earlier one", error)
                self._complaint = str(error)
        return self._context

    def retire(self, context: ssl.SSLContext) -> None:
        """Have later requests avoid every connection that was made with it."""
        if context is self._context:
            try:
                self._context = self._new_context(*self._in_use)
            except InputError as error:
                log.warning("%s; keeping the connections that there are", error)

    def _read_authority(self) -> bytes:
        cluster = self._target.cluster
        if cluster.certificate_authority_data or not cluster.certificate_authority or not self._verifies():
            return cluster.certificate_authority_data
        try:
            # An empty file must not pass for none, which would trust the system's authorities.
            return Path(cluster.certificate_authority).read_bytes() or b"\n"
        except OSError as error:
            raise bad_config(self._target.source, f"cannot load the certificate authority: {error}") from None

    def _verifies(self) -> bool:
        cluster = self._target.cluster
        return not cluster.insecure_skip_tls_verify and not cluster.server.startswith("http:")

    def _new_context(self, authority: bytes, certificate_and_key: bytes) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, the authority need not be a root
        try:
            if self._target.cluster.insecure_skip_tls_verify:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            elif authority:
                context.load_verify_locations(cadata=_certificates_in(authority))
            elif self._verifies() or self._target.cluster.proxy_url.startswith("https:"):
                context.load_default_certs()
        except (OSError, ValueError) as error:
            raise bad_config(self._target.source, f"cannot load the certificate authority: {error}") from None
        if certificate_and_key:
            try:
                with tempfile.NamedTemporaryFile(buffering=0) as file:  # OpenSSL takes a key only from a file
                    file.write(certificate_and_key)
                    context.load_cert_chain(file.name, password="")
            except OSError as error:
                raise bad_config(self._target.source, f"cannot load the client certificate: {error}") from None
        return context


def _certificates_in(pem: bytes) -> str:
    """Without the comments around them, which OpenSSL takes only in ASCII."""
    if not (found := _CERTIFICATE.findall(pem)):
        raise ValueError("it holds no certificate in PEM")
    return b"\n".join(found).decode()
