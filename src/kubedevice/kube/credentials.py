"""Proof of who we are, renewed when it runs out."""

import asyncio
import base64
import contextlib
import math
import os
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kubedevice.kube.errors import ApiError
from kubedevice.kube.kubeconfig import Cluster, ExecPlugin, Target
from kubedevice.model.meta import Json

FILE_SECONDS = 60  # a service account's token, or a certificate, is replaced well before it expires
PLUGIN_SECONDS = 300  # a plugin may be waiting for someone to log in with a browser
_EXTENSION = "client.authentication.k8s.io/exec"


class Proof(NamedTuple):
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
    def __init__(self, target: Target) -> None:
        self._target = target
        self._proof = _NONE
        self._renewing = asyncio.Lock()

    async def current(self) -> Proof:
        async with self._renewing:
            if self._proof.expires <= time.monotonic():
                try:
                    self._proof = await self._obtain()
                except ApiError:
                    # A file may be missing for a moment while it is replaced, and what it held is still good.
                    if self._proof is _NONE or self._target.user.exec:
                        raise
            return self._proof

    def rejected(self, proof: Proof) -> None:
        """Have the next call renew, unless another request's rejection has already done so."""
        if self._proof is proof:
            self._proof = _NONE

    async def _obtain(self) -> Proof:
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
            return await _ask_plugin(user.exec, self._target.cluster)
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


async def _ask_plugin(plugin: ExecPlugin, cluster: Cluster) -> Proof:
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
    output = await _run(plugin, request.decode(), interactive)
    try:
        status = msgspec.json.decode(output, type=_PluginReply).status
    except msgspec.DecodeError as error:
        raise _no_credentials(f"{plugin.command} did not print an ExecCredential: {error}") from None
    pair = "\n".join(filter(None, [status.client_certificate_data, status.client_key_data]))
    if not status.token and not pair:
        raise _no_credentials(f"{plugin.command} gave neither a token nor a certificate")
    seconds = status.expiration_timestamp.timestamp() - time.time() if status.expiration_timestamp else math.inf
    return Proof(_bearer(status.token or ""), pair.encode(), time.monotonic() + seconds)


async def _run(plugin: ExecPlugin, request: str, interactive: bool) -> bytes:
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
        async with asyncio.timeout(PLUGIN_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        raise _no_credentials(f"{plugin.command} did not finish in {PLUGIN_SECONDS} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise _no_credentials(f"{plugin.command} exited with status {process.returncode}")
    return output
