"""The kubelet's pull records, in its own files, and whether they let a pod use an image that is on the node."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec

from kubedevice.credentials.images import Image, parse_image
from kubedevice.model.meta import PartialStruct
from kubedevice.model.problems import InputError, Problem, forbidden, invalid, unsupported
from kubedevice.system.clock import timestamp
from kubedevice.system.files import remove, write_atomically

DIRECTORY = "image_manager"
"""Below the kubelet's root."""
_WRITTEN_VERSION = "kubelet.config.k8s.io/v1alpha1"
_LARGEST_RECORD = 1 << 24


class ServiceAccountRef(PartialStruct, frozen=True):
    """A service account, as a record names it."""

    uid: str
    namespace: str
    name: str


class SecretRef(ServiceAccountRef, frozen=True):
    """A pull secret, as a record names it, with the hash of the login that worked."""

    credential_hash: str = ""


class Access(PartialStruct, frozen=True):
    """Who has proved that they may use an image."""

    kubernetes_secrets: tuple[SecretRef, ...] | None = None
    kubernetes_service_accounts: tuple[ServiceAccountRef, ...] | None = None
    node_pods_accessible: bool = False

    def joined(self, other: "Access") -> "Access":
        if self.node_pods_accessible or other.node_pods_accessible:
            return EVERY_POD
        return Access(
            _joined(self.kubernetes_secrets, other.kubernetes_secrets),
            _joined(self.kubernetes_service_accounts, other.kubernetes_service_accounts),
        )


EVERY_POD = Access(node_pods_accessible=True)
Use = TypeVar("Use", bound=ServiceAccountRef)


def coordinates(use: ServiceAccountRef) -> tuple[str, str, str]:
    return use.namespace, use.name, use.uid


def _joined(old: tuple[Use, ...] | None, new: tuple[Use, ...] | None) -> tuple[Use, ...] | None:
    latest = {coordinates(each): each for each in (*(old or ()), *(new or ()))}
    return tuple(latest[key] for key in sorted(latest)) or None


class _Stored(PartialStruct, frozen=True):
    api_version: Literal["kubelet.config.k8s.io/v1alpha1", "kubelet.config.k8s.io/v1beta1"]


class PullIntent(_Stored, frozen=True):
    """An ImagePullIntent, which says that a pull has begun."""

    kind: Literal["ImagePullIntent"]
    image: str


class PulledRecord(_Stored, frozen=True):
    """An ImagePulledRecord, which says whose credentials have pulled an image."""

    kind: Literal["ImagePulledRecord"]
    image_ref: str
    last_updated_time: datetime | None = None
    credential_mapping: dict[str, Access] | None = None


Stored = TypeVar("Stored", PullIntent, PulledRecord)


class CorruptRecord(Exception):
    """Raised for a record that cannot be read."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}")
        self.path, self.problem = path, problem


class Records:
    """The records in a kubelet's `image_manager` directory, which the first write creates."""

    def __init__(self, directory: Path) -> None:
        self._pulling, self._pulled = directory / "pulling", directory / "pulled"

    def has_intent(self, image: str) -> bool:
        return (self._pulling / _file_name(image)).exists()

    def write_intent(self, image: str) -> None:
        _write(self._pulling / _file_name(image), "ImagePullIntent", {"image": image})

    def remove_intent(self, image: str) -> None:
        remove(self._pulling / _file_name(image))

    def has_record(self, image_ref: str) -> bool:
        return (self._pulled / _file_name(image_ref)).exists()

    def record(self, image_ref: str) -> PulledRecord | None:
        """Reads an image's record, if it has one. Raises CorruptRecord."""
        return _read(self._pulled / _file_name(image_ref), PulledRecord) if self.has_record(image_ref) else None

    def grant(self, image_ref: str, name: str, access: Access | None) -> None:
        """Adds to the record, or replaces a corrupt one. Without `access` it says only that the kubelet pulled."""
        try:
            before = self.record(image_ref)
        except CorruptRecord:
            before = None
        known = (before.credential_mapping if before else None) or {}
        mapping = known | ({name: known.get(name, Access()).joined(access)} if access else {})
        if before is None or mapping != known:
            entries = {key: {"kubernetesSecrets": None} | msgspec.to_builtins(mapping[key]) for key in sorted(mapping)}
            fields = {"lastUpdatedTime": timestamp(), "imageRef": image_ref, "credentialMapping": entries}
            _write(self._pulled / _file_name(image_ref), "ImagePulledRecord", {k: v for k, v in fields.items() if v})

    def intents(self) -> Iterator[PullIntent | CorruptRecord]:
        return _read_all(self._pulling, PullIntent)

    def records(self) -> Iterator[PulledRecord | CorruptRecord]:
        return _read_all(self._pulled, PulledRecord)


def _file_name(key: str) -> str:
    return f"sha256-{hashlib.sha256(key.encode()).hexdigest()}"


def _write(path: Path, kind: str, fields: dict[str, object]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode({"kind": kind, "apiVersion": _WRITTEN_VERSION, **fields}) + b"\n")


def _read(path: Path, target: type[Stored]) -> Stored:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_RECORD:
            raise CorruptRecord(path, f"not a plain file of at most {_LARGEST_RECORD >> 20} MiB")
        found = msgspec.json.decode(path.read_bytes(), type=target)
    except OSError as error:
        raise CorruptRecord(path, f"cannot read: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise CorruptRecord(path, str(error)) from None
    if path.name != _file_name(found.image if isinstance(found, PullIntent) else found.image_ref):
        raise CorruptRecord(path, "the file's name belongs to another image")
    return found


def _read_all(directory: Path, target: type[Stored]) -> Iterator[Stored | CorruptRecord]:
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        if path.name.startswith("sha256-") and not path.name.endswith(".tmp"):
            try:
                yield _read(path, target)
            except CorruptRecord as error:
                yield error


POLICIES = ("NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify")
_POLICY_KEY, _ALLOWLIST_KEY = "imagePullCredentialsVerificationPolicy", "preloadedImagesVerificationAllowlist"
_MOST_LEARNED_SECRETS = 100


@dataclass(frozen=True)
class Verification:
    """Which present images a pod must prove access to, as two fields of a KubeletConfiguration say."""

    policy: str = "NeverVerifyPreloadedImages"
    allowlist: tuple[str, ...] = ()

    def problems(self) -> Iterator[Problem]:
        """Finds what the kubelet would refuse. The paths are those of a KubeletConfiguration."""
        if self.policy not in POLICIES:
            yield unsupported((_POLICY_KEY,), self.policy, POLICIES)
        if self.allowlist and self.policy != "NeverVerifyAllowlistedImages":
            yield forbidden((_ALLOWLIST_KEY,), f"needs {_POLICY_KEY} to be NeverVerifyAllowlistedImages")
        for index, entry in enumerate(self.allowlist):
            if problem := _entry_problem(entry):
                yield invalid((_ALLOWLIST_KEY, index), entry, problem)

    def applies_to(self, image: Image, pulled_by_kubelet: bool) -> bool:
        if self.policy == "NeverVerifyAllowlistedImages":
            prefixes = tuple(each[:-1] for each in self.allowlist if each.endswith("/*"))
            return not (image.name in self.allowlist or image.name.startswith(prefixes))
        return self.policy == "AlwaysVerify" or (self.policy == "NeverVerifyPreloadedImages" and pulled_by_kubelet)


def _entry_problem(entry: str) -> str:
    if entry != entry.strip():
        return "must not have spaces around it"
    if "*" in entry.removesuffix("/*") or entry == "/*":
        return "a wildcard must be a final /* after at least a registry"
    if entry.endswith("/*"):
        return ""
    try:
        name = parse_image(entry).name
    except InputError as error:
        return str(error)
    return "" if name == entry else f"must be a full name without tag or digest, as in {name}"


class Proof(NamedTuple):
    """Why a pod may use an image without pulling it."""

    reason: str
    learned: Access | None = None
    """To add to the record, so that it follows a secret that was copied or rotated."""


def find_proof(access: Access, secrets: Sequence[SecretRef], account: ServiceAccountRef | None) -> Proof | None:
    """Looks for one of a pod's secrets, or its service account, among those that have pulled an image."""
    if access.node_pods_accessible:
        return Proof("every pod on the node may use it")
    recorded = access.kubernetes_secrets or ()
    has_room = len(recorded) < _MOST_LEARNED_SECRETS
    for secret in secrets:
        # With no room to note the new hash, the kubelet does not trust a rotated secret.
        if any(
            each.credential_hash == secret.credential_hash or (has_room and coordinates(each) == coordinates(secret))
            for each in recorded
        ):
            reason = f"the secret {secret.namespace}/{secret.name} is known to give access"
            return Proof(reason, Access((secret,)) if has_room else None)
    if account and account in (access.kubernetes_service_accounts or ()):
        return Proof(f"the service account {account.namespace}/{account.name} has pulled it before")
    return None
