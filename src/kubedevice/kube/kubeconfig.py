"""Reads kubeconfigs and a pod's service account: which cluster to talk to, and as whom."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from kubedevice.model.problems import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_BASE64_KEYS = ("certificate-authority-data", "client-certificate-data", "client-key-data")


class _Entry(msgspec.Struct, frozen=True, rename="kebab"):
    """Part of a kubeconfig. The `-data` fields are base64 there, and decoded here."""


class _Extension(_Entry, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Entry, frozen=True):
    """A kubeconfig's `cluster`: where the API server is, and how to trust it."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()


class Variable(_Entry, frozen=True):
    name: str
    value: str = ""


class ExecPlugin(_Entry, frozen=True, rename="camel"):
    """A program that prints a user's credentials."""

    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class User(_Entry, frozen=True):
    """A kubeconfig's `user`: the credentials, and whom to impersonate."""

    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    exec: ExecPlugin | None = None
    auth_provider: dict[str, Any] | None = None
    impersonate: str = msgspec.field(default="", name="as")
    impersonate_groups: tuple[str, ...] = msgspec.field(default=(), name="as-groups")
    impersonate_uid: str = msgspec.field(default="", name="as-uid")
    impersonate_extra: dict[str, tuple[str, ...]] = msgspec.field(default={}, name="as-user-extra")


class _Context(_Entry, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(_Entry, frozen=True):
    """An item of any of the three lists."""

    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(_Entry, frozen=True):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


class Target(msgspec.Struct, frozen=True):
    """One context, with absolute paths. `source` says where it came from, for messages."""

    cluster: Cluster
    user: User
    namespace: str = "default"
    source: str = ""


def bad_config(source: object, cause: str) -> InputError:
    return InputError(f"{source}: {cause}")


def find_target(
    kubeconfig: Path | None,
    context: str | None,
    environ: Mapping[str, str] = os.environ,
    service_account: Path = SERVICE_ACCOUNT,
) -> Target:
    """Look at the given file, else `KUBECONFIG`, else `~/.kube/config`, else the pod's service account."""
    if kubeconfig:
        return _select([kubeconfig], context)
    if listed := [Path(each) for each in environ.get("KUBECONFIG", "").split(os.pathsep) if each]:
        # Like kubectl we pass over absent files, but not over all of them: that would pick some other cluster.
        return _select([each for each in listed if each.exists()] or listed, context)
    default = Path(environ.get("HOME") or os.path.expanduser("~")) / ".kube" / "config"
    is_there = os.path.exists(default)  # a pod's user may not be let into its image's home
    is_in_pod = environ.get("KUBERNETES_SERVICE_HOST") and (service_account / "token").exists()
    if is_in_pod and not context and not (is_there and _read(default).current_context):
        return _in_cluster(environ, service_account)
    if not is_there:
        raise bad_config(default, "no such file, and no service account: set KUBECONFIG or pass --kubeconfig")
    return _select([default], context)


def _in_cluster(environ: Mapping[str, str], account: Path) -> Target:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = account / "namespace"
    return Target(
        Cluster(server=server, certificate_authority=str(account / "ca.crt")),
        User(token_file=str(account / "token")),
        namespace.read_text().strip() if namespace.exists() else "default",
        str(account),
    )


def _select(paths: Sequence[Path], context_name: str | None) -> Target:
    """Merge as kubectl does: the first file to set the current context, or to define a name, wins."""
    files = {path: _read(path) for path in paths}
    source = os.pathsep.join(map(str, paths))

    def find(what: str, name: str) -> tuple[_Named, Path]:
        defined = [(each, path) for path, file in files.items() for each in getattr(file, f"{what}s")]
        for entry, path in defined:
            if entry.name == name:
                return entry, path.absolute().parent
        known = ", ".join(sorted({entry.name for entry, _ in defined})) or "none"
        raise bad_config(source, f'there is no {what} "{name}" (defined: {known})')

    context_name = context_name or next((each.current_context for each in files.values() if each.current_context), "")
    if not context_name:
        raise bad_config(source, "no current-context is set: pass --context")
    context = find("context", context_name)[0].context
    entry, directory = find("cluster", context.cluster)
    cluster = _resolve_cluster(entry.cluster, directory, source)
    user = User()
    if context.user:
        entry, directory = find("user", context.user)
        user = _resolve_user(entry.user, directory)
    if user.auth_provider:
        raise bad_config(source, f'user "{context.user}" has an auth-provider: use the exec plugin that replaces it')
    return Target(cluster, user, context.namespace or "default", source)


def _resolve_cluster(cluster: Cluster, directory: Path, source: str) -> Cluster:
    server = cluster.server if "://" in cluster.server else f"https://{cluster.server}"
    try:
        url = urlsplit(server)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise bad_config(source, f'the server "{cluster.server}" is not an http or https URL')
    authority = _beside(directory, cluster.certificate_authority)
    return msgspec.structs.replace(cluster, server=server, certificate_authority=authority)


def _resolve_user(user: User, directory: Path) -> User:
    plugin = user.exec
    if plugin and os.sep in plugin.command:
        plugin = msgspec.structs.replace(plugin, command=_beside(directory, plugin.command))
    return msgspec.structs.replace(
        user,
        exec=plugin,
        token_file=_beside(directory, user.token_file),
        client_certificate=_beside(directory, user.client_certificate),
        client_key=_beside(directory, user.client_key),
    )


def _beside(directory: Path, path: str) -> str:
    return path and str(directory / path)


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(_tidied(_parse(path) or {}), _File)
    except OSError as error:
        raise bad_config(path, f"cannot read the kubeconfig: {error.strerror}") from None
    except (msgspec.ValidationError, RecursionError) as error:
        raise bad_config(path, f"not a kubeconfig: {error}") from None


def _parse(path: Path) -> object:
    text = path.read_bytes()
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        import yaml  # a driver in a pod, or under the embedded cluster, never needs it

    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        # The exception's own text quotes the line, which may hold a token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise bad_config(f"{path}:{line}", f"not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise bad_config(path, "not a text file") from None


def _tidied(value: object, key: object = None) -> object:
    """kubectl writes `null` for an empty list, and reads base64 with line breaks. An extension is another's to read."""
    if key == "extension":
        return value
    if isinstance(value, str) and key in _BASE64_KEYS:
        return "".join(value.split())
    if isinstance(value, dict):
        return {name: _tidied(each, name) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_tidied(each) for each in value]
    return value
