"""The DeviceMetadata of metadata.resource.k8s.io: a file that tells a container of the devices of one request."""

import json
import re
from collections.abc import Iterator

import msgspec

from kubedevice.model import names
from kubedevice.model.claims import NetworkData
from kubedevice.model.meta import Json
from kubedevice.model.slices import Attribute

DIRECTORY = "/var/run/kubernetes.io/dra-device-attributes"
"""In a container."""
VERSIONS = ("metadata.resource.k8s.io/v1beta1", "metadata.resource.k8s.io/v1alpha1")
"""Newest first. They have the same fields."""
KIND = "DeviceMetadata"

_SPACE = re.compile(r"[ \t\r\n]*")


class _Part(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class ClaimIdentity(_Part, frozen=True):
    """The claim that a file is about. The generation is the file's, and rises with each change to it."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0


class DescribedDevice(_Part, frozen=True):
    """One allocated device."""

    driver: str
    pool: str
    name: str
    attributes: dict[str, Attribute] | None = None
    network_data: NetworkData | None = None


class DescribedRequest(_Part, frozen=True):
    """A DeviceMetadataRequest. Its name is `request/alternative` for one of `firstAvailable`."""

    name: str
    devices: tuple[DescribedDevice, ...] = ()


class DeviceMetadata(_Part, frozen=True):
    """The content of a file, in any version."""

    metadata: ClaimIdentity
    pod_claim_name: str | None = None
    requests: tuple[DescribedRequest, ...] = ()


def container_path(driver: str, claim: str, pod_claim_name: str, request: str) -> str:
    """Where a container finds a driver's file. Raises ValueError for a name that would lead elsewhere."""
    parent, name = ("resourceclaimtemplates", pod_claim_name) if pod_claim_name else ("resourceclaims", claim)
    request = request.partition("/")[0]
    for each in (name, request):
        if problem := names.dns_subdomain(each):
            raise ValueError(f"the name {each!r} {problem}")
    return f"{DIRECTORY}/{parent}/{name}/{request}/{driver}-metadata.json"


def encode_stream(content: DeviceMetadata) -> bytes:
    """One line for each version."""
    fields = msgspec.to_builtins(content)
    return b"".join(msgspec.json.encode({"apiVersion": each, "kind": KIND, **fields}) + b"\n" for each in VERSIONS)


def decode_stream(content: bytes) -> dict[str, DeviceMetadata]:
    """By version, in the file's order. Versions that we do not know are passed over. Raises ValueError."""
    try:
        return {version: msgspec.convert(each, DeviceMetadata) for version, each in known_objects(content)}
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def known_objects(content: bytes) -> Iterator[tuple[str, Json]]:
    """The same as plain JSON."""
    text, decoder, position = content.decode(), json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            found, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if not isinstance(found, dict) or not found.get("apiVersion"):
            raise ValueError("it must be a sequence of JSON objects, each with an apiVersion")
        if found["apiVersion"] in VERSIONS:
            if found.get("kind") != KIND:
                raise ValueError(f"its kind is {found.get('kind')!r}, not {KIND}")
            yield found["apiVersion"], found
