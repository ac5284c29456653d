"""Whether a node would pull a container's image, and with whose credentials. Nothing is downloaded."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from kubedevice.credentials.images import Image, parse_image
from kubedevice.credentials.keyring import logins_for
from kubedevice.credentials.plugin import Provider, ProviderResult
from kubedevice.credentials.pods import Pod
from kubedevice.credentials.records import (
    EVERY_POD,
    Access,
    CorruptRecord,
    PullIntent,
    Records,
    SecretRef,
    ServiceAccountRef,
    Verification,
    find_proof,
)
from kubedevice.model.problems import InputError


@dataclass(frozen=True)
class Source:
    """The secret or provider that credentials came from. It holds nothing secret."""

    kind: Literal["secret", "provider"]
    name: str
    """Of a secret, with its namespace."""
    service_account: str = ""
    """With its namespace, if the provider was given its token."""

    def __str__(self) -> str:
        account = f" for the service account {self.service_account}" if self.service_account else ""
        return f"the {self.kind} {self.name}{account}"


@dataclass(frozen=True)
class Decision:
    """Whether a node pulls an image for a pod, and why. It holds no secret."""

    pulls: bool
    reason: str
    error: Literal["", "InvalidImageName", "ErrImageNeverPull"] = ""
    """The container's waiting reason, if it cannot start."""
    credentials: tuple[Source, ...] = ()
    """Of a pull, in the order of trial. The first is taken to work; with none, the pull is anonymous."""
    execs: int = 0
    warnings: tuple[str, ...] = ()
    """Of providers that failed, with their standard error. Not yet made safe for a terminal."""


class _Candidate(NamedTuple):
    source: Source
    access: Access
    """What a pull with it proves."""


class ImagePolicy:
    """Decides for one node whether a pod must pull its image.

    Without `records` nothing is verified, as when KubeletEnsureSecretPulledImages is off. Present are the
    `preloaded` images, those pulled since, and those with a record. Raises InputError.
    """

    def __init__(
        self,
        providers: Sequence[Provider] = (),
        records: Records | None = None,
        verification: Verification | None = None,
        preloaded: Iterable[str] = (),
    ) -> None:
        self._providers, self._records, self._verification = providers, records, verification or Verification()
        self._present = {_image_ref(parse_image(each)) for each in preloaded}
        if records:
            self._settle_intents(records)

    async def decide(self, pod: Pod, image: str, pull_policy: str = "") -> Decision:
        """Decides for one container.

        After a decision to pull, the image is present. Raises OSError if a record cannot be written.
        """
        try:
            parsed = parse_image(image)
        except InputError as error:
            return Decision(False, str(error), "InvalidImageName")
        policy = pull_policy or default_pull_policy(parsed)
        if policy == "Never" and not self._is_present(parsed):
            return Decision(False, "it is not present, and the pull policy is Never", "ErrImageNeverPull")
        # The kubelet of 1.34 asks them even for an image that is present.
        asked = [await each.consult(parsed, pod) for each in self._providers if each.matches(parsed)]
        decision = self._decide(image, parsed, policy, _candidates(pod, parsed, asked))
        warnings = tuple(each.complaint for each in asked if each.complaint)
        return replace(decision, execs=sum(each.ran for each in asked), warnings=warnings)

    def _decide(self, written: str, image: Image, policy: str, candidates: list[_Candidate]) -> Decision:
        if policy == "Always":
            reason = "the pull policy is Always"
        elif not self._is_present(image):
            reason = "it is not present"
        else:
            may_use, reason = self._verify(written, image, candidates)
            if may_use:
                return Decision(False, reason)
            if policy == "Never":
                return Decision(False, f"{reason}, and the pull policy is Never", "ErrImageNeverPull")
        if self._records:
            self._records.write_intent(written)
            self._records.grant(_image_ref(image), image.name, candidates[0].access if candidates else EVERY_POD)
            self._records.remove_intent(written)
        self._present.add(_image_ref(image))
        return Decision(True, reason, credentials=tuple(dict.fromkeys(each.source for each in candidates)))

    def _is_present(self, image: Image) -> bool:
        return _image_ref(image) in self._present or bool(self._records and self._records.has_record(_image_ref(image)))

    def _verify(self, written: str, image: Image, candidates: list[_Candidate]) -> tuple[bool, str]:
        if self._records is None:
            return True, "it is present"
        try:
            record = self._records.record(_image_ref(image))
        except CorruptRecord:
            return False, "it is present, but its pull record is corrupt"
        if not self._verification.applies_to(image, record is not None or self._records.has_intent(written)):
            return True, f"it is present, and {self._verification.policy} exempts it"
        secrets = [use for each in candidates for use in each.access.kubernetes_secrets or ()]
        account = next((use for each in candidates for use in each.access.kubernetes_service_accounts or ()), None)
        mapping = (record.credential_mapping if record else None) or {}
        if (proof := find_proof(mapping.get(image.name, Access()), secrets, account)) is None:
            return False, "it is present, but no pull has shown that this pod may use it"
        if proof.learned:
            self._records.grant(_image_ref(image), image.name, proof.learned)
        return True, f"it is present, and {proof.reason}"

    def _settle_intents(self, records: Records) -> None:
        """An image whose pull was cut short must not pass for a preloaded one."""
        for written in [each.image for each in records.intents() if isinstance(each, PullIntent)]:
            with suppress(InputError):
                if self._is_present(image := parse_image(written)):
                    records.grant(_image_ref(image), image.name, None)
                    records.remove_intent(written)


def default_pull_policy(image: Image) -> str:
    return "Always" if image.tag == "latest" or not (image.tag or image.digest) else "IfNotPresent"


def _image_ref(image: Image) -> str:
    """Stands for the id that a runtime would give."""
    return f"sha256:{hashlib.sha256(image.reference.encode()).hexdigest()}"


def _candidates(pod: Pod, image: Image, asked: list[ProviderResult]) -> list[_Candidate]:
    """The pod's secrets come before any provider."""
    found = []
    for secret, login in logins_for(image, ((each, login) for each in pod.pull_secrets for login in each.logins)):
        use = SecretRef(secret.uid, pod.namespace, secret.name, login.hash)
        found.append(_Candidate(Source("secret", f"{pod.namespace}/{secret.name}"), Access((use,))))
    answered = [(each, login) for each in asked for login in each.answer.logins]
    for each, _ in logins_for(image, answered):
        if each.for_account and pod.account:
            access = Access(None, (ServiceAccountRef(pod.account.uid, pod.namespace, pod.account.name),))
            found.append(_Candidate(Source("provider", each.provider, f"{pod.namespace}/{pod.account.name}"), access))
        else:
            found.append(_Candidate(Source("provider", each.provider), EVERY_POD))
    return found
