"""Whether a pod may use an image that is on the node already."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubedevice.credentials.images import Image, parse_image
from kubedevice.credentials.records import Access, AccountUse, SecretUse, coordinates
from kubedevice.model.problems import InputError, Problem, forbidden, invalid, unsupported

POLICIES = ("NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify")
_POLICY_KEY, _ALLOWLIST_KEY = "imagePullCredentialsVerificationPolicy", "preloadedImagesVerificationAllowlist"
_MOST_LEARNED_SECRETS = 100


@dataclass(frozen=True)
class Verification:
    """Two fields of a KubeletConfiguration."""

    policy: str = "NeverVerifyPreloadedImages"
    allowlist: tuple[str, ...] = ()

    def problems(self) -> Iterator[Problem]:
        """Their paths are those of a KubeletConfiguration."""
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
    reason: str
    learned: Access | None = None
    """To add to the record, so that it follows a secret that was copied or rotated."""


def find_proof(access: Access, secrets: Sequence[SecretUse], account: AccountUse | None) -> Proof | None:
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
