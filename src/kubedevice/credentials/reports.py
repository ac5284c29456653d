"""What `credentials get` and `credentials records` find, as JSON."""

from collections.abc import Sequence
from pathlib import Path

from kubedevice.credentials.config import duration_text
from kubedevice.credentials.images import Image
from kubedevice.credentials.keyring import Login, logins_for, lookup_key, mismatch
from kubedevice.credentials.plugin import Provider, ProviderResult
from kubedevice.credentials.pods import Pod
from kubedevice.credentials.records import DIRECTORY, Access, CorruptRecord, PulledRecord, PullIntent, Records
from kubedevice.credentials.redaction import HIDDEN
from kubedevice.model.codec import to_json
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError


async def look_up(providers: Sequence[Provider], image: Image, pod: Pod, show_secrets: bool) -> Json:
    """Asks each provider that matches an image, and reports which logins the kubelet would try."""
    entries, offered = [], []
    for provider in providers:
        patterns = [_verdict(each, mismatch(each, image.name)) for each in provider.config.match_images]
        entry = {"name": provider.config.name, "matches": provider.matches(image), "matchImages": patterns}
        if entry["matches"]:
            asked = await provider.consult(image, pod)
            entry |= _outcome(provider, asked, image, show_secrets)
            offered += [(asked, each) for each in asked.answer.logins]
        entries.append(entry)
    tried = [
        {"provider": asked.provider, **_login(asked, login, show_secrets)}
        for asked, login in logins_for(image, offered)
    ]
    return {"image": image.name, "providers": entries, "credentials": tried}


def _verdict(pattern: str, why_not: str) -> Json:
    return {"pattern": pattern, "matches": not why_not} | ({"reason": why_not} if why_not else {})


def _outcome(provider: Provider, asked: ProviderResult, image: Image, show_secrets: bool) -> Json:
    answer = asked.answer
    said = {"stderr": answer.stderr} if answer.stderr else {}
    if answer.response is None:
        return {"skipped" if asked.skipped else "error": answer.failure, **said}
    key_type, attributes = answer.response.cache_key_type, provider.config.token_attributes
    cache = {
        "keyType": key_type,
        "key": {"Image": image.name, "Registry": image.registry}.get(key_type, "global"),
        "duration": duration_text(provider.cache_seconds(answer.response)),
        "isDefaultDuration": answer.response.cache_seconds is None,
        "per": (attributes.cache_type or "ServiceAccount") if attributes and asked.for_account else "Node",
    }
    used = {login for _, login in logins_for(image, ((None, each) for each in answer.logins))}
    auth = [
        _verdict("", "" if each in used else answer.redactor.hide(_why_unused(each, image)))
        | _login(asked, each, show_secrets)
        for each in answer.logins
    ]
    return {"auth": auth, "cache": cache, **said}


def _why_unused(login: Login, image: Image) -> str:
    try:
        return mismatch(lookup_key(login.pattern), image.name)
    except ValueError as error:
        return str(error)


def _login(asked: ProviderResult, login: Login, show_secrets: bool) -> Json:
    if show_secrets:
        return {"pattern": login.pattern, "username": login.username, "password": login.password}
    redactor = asked.answer.redactor
    # Some registries take a token as the user name, with no password.
    username = redactor.scrub(login.username) if login.password else login.username and HIDDEN
    return {"pattern": redactor.scrub(login.pattern), "username": username, "password": login.password and HIDDEN}


def list_records(path: Path) -> Json:
    """Lists a kubelet's pull records.

    `path` is the kubelet's root, its `image_manager`, or a directory in that. Raises InputError.
    """
    places = (path / DIRECTORY, path, *([path.absolute().parent] if path.name in ("pulled", "pulling") else []))
    directory = next((each for each in places if (each / "pulled").is_dir() or (each / "pulling").is_dir()), None)
    if not path.is_dir():
        raise InputError(f"{path}: is not a directory")
    if directory is None:
        hint = "the kubelet keeps them in its root directory, if the gate KubeletEnsureSecretPulledImages is on"
        raise InputError(f"{path}: holds no pull records; {hint}")
    found = [*Records(directory).records(), *Records(directory).intents()]
    images = [entry for each in found if isinstance(each, PulledRecord) for entry in _images(each)]
    return {
        "images": sorted(images, key=lambda each: (each["name"], each["imageRef"])),
        "pulling": sorted(each.image for each in found if isinstance(each, PullIntent)),
        "corrupt": [
            {"file": str(each.path), "message": each.problem} for each in found if isinstance(each, CorruptRecord)
        ],
    }


def _images(record: PulledRecord) -> list[Json]:
    """Without the hashes, against which passwords could be guessed."""
    return [
        {
            "name": name,
            "imageRef": record.image_ref,
            "lastUpdatedTime": to_json(record.last_updated_time),
            "nodePodsAccessible": access.node_pods_accessible,
            **{
                key: [{"namespace": each.namespace, "name": each.name, "uid": each.uid} for each in uses or ()]
                for key, uses in (
                    ("secrets", access.kubernetes_secrets),
                    ("serviceAccounts", access.kubernetes_service_accounts),
                )
            },
        }
        for name, access in (record.credential_mapping or {"": Access()}).items()
    ]
