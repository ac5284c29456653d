"""How we and the API server prove who we are: tokens, exec plugins and TLS, each renewed when it rotates."""

import asyncio
import base64
import contextlib
import logging
import math
import os
import re
import ssl
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kubedevice.kube.errors import ApiError
from kubedevice.kube.kubeconfig import Cluster, ExecPlugin, Target, bad_config
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError

log = logging.getLogger(__name__)

FILE_SECONDS = 60  # a service account's token, or a certificate, is replaced well before it expires
_EXTENSION = "client.authentication.k8s.io/exec"


class Proof(NamedTuple):
    """What we present to the server: an Authorization header, a client certificate, or both."""

    authorization: str = ""
    certificate_and_key: bytes = b""
    expires: float = math.inf
    """By the monotonic clock."""


_NONE = Proof(expires=-math.inf)


class _PluginStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _PluginReply(msgspec.Struct):
    status: _PluginStatus


class Credentials:
    """Obtains the proof for a kubeconfig's user, and again when it expires or is rejected."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._proof = _NONE
        self._renewing = asyncio.Lock()

    async def current(self, plugin_timeout: float) -> Proof:
        async with self._renewing:
            if self._proof.expires <= time.monotonic():
                try:
                    self._proof = await self._obtain(plugin_timeout)
                except ApiError:
                    # A file may be missing for a moment while it is replaced, and what it held is still good.
                    if self._proof is _NONE or self._target.user.exec:
                        raise
            return self._proof

    def rejected(self, proof: Proof) -> None:
        """Have the next call renew, unless another request's rejection has already done so."""
        if self._proof is proof:
            self._proof = _NONE

    async def _obtain(self, plugin_timeout: float) -> Proof:
        user = self._target.user
        certificate = user.client_certificate_data or _read(user.client_certificate)
        pair = certificate and b"\n".join([certificate, user.client_key_data or _read(user.client_key)])
        expires = time.monotonic() + FILE_SECONDS
        if user.token_file:
            if not (token := _bearer(_read(user.token_file).decode(errors="replace"))):
                raise _no_credentials(f"{user.token_file} is empty")
            return Proof(token, pair, expires)
        if user.token:
            return Proof(_bearer(user.token), pair, expires)
        if user.username:
            login = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            return Proof(f"Basic {login}", pair, expires)
        if user.exec and not pair:
            return await _ask_plugin(user.exec, self._target.cluster, plugin_timeout)
        return Proof("", pair, expires)


def _no_credentials(cause: str) -> ApiError:
    return ApiError(401, "Unauthorized", f"no credentials for the API server: {cause}")


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise _no_credentials("the token has characters that a header cannot carry")
    return token and f"Bearer {token}"


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise _no_credentials(f"{path}: {error.strerror}") from None


async def _ask_plugin(plugin: ExecPlugin, cluster: Cluster, timeout: float) -> Proof:
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise _no_credentials(f"{plugin.command} needs a terminal")
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        authority = cluster.certificate_authority_data or _read(cluster.certificate_authority)
        inlined = replace(cluster, certificate_authority="", certificate_authority_data=authority, extensions=())
        spec["cluster"] = {key: value for key, value in msgspec.to_builtins(inlined).items() if value}
        if configs := [each.extension for each in cluster.extensions if each.name == _EXTENSION]:
            spec["cluster"]["config"] = configs[-1]
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    output = await _run(plugin, request.decode(), interactive, timeout)
    try:
        status = msgspec.json.decode(output, type=_PluginReply).status
    except msgspec.DecodeError as error:
        raise _no_credentials(f"{plugin.command} did not print an ExecCredential: {error}") from None
    pair = "\n".join(filter(None, [status.client_certificate_data, status.client_key_data]))
    if not status.token and not pair:
        raise _no_credentials(f"{plugin.command} gave neither a token nor a certificate")
    seconds = status.expiration_timestamp.timestamp() - time.time() if status.expiration_timestamp else math.inf
    return Proof(_bearer(status.token or ""), pair.encode(), time.monotonic() + seconds)


async def _run(plugin: ExecPlugin, request: str, interactive: bool, timeout: float) -> bytes:
    """The plugin shares our standard error, where it prompts and explains its failures."""
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env={**os.environ, **{each.name: each.value for each in plugin.env}, "KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise _no_credentials(f"cannot run {plugin.command}: {error.strerror}\n{plugin.install_hint}".strip()) from None
    try:
        async with asyncio.timeout(timeout):
            output, _ = await process.communicate()
    except TimeoutError:
        raise _no_credentials(f"{plugin.command} did not finish in {timeout} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise _no_credentials(f"{plugin.command} exited with status {process.returncode}")
    return output


_CERTIFICATE = re.compile(rb"^-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.MULTILINE)


class Tls:
    """Keeps the TLS context current as the authority and our certificate rotate.

    Connections are pooled by context, so none from before a new context is used again.
    """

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
