"""Device metadata files: one for each request of a claim, made from the claim's record.

The mount is one of the edits of each of the request's devices. It therefore needs no CDI file or ID of its own, and a
claim keeps it when the driver is replaced by a version without the option.
"""

import os
from contextlib import suppress

from msgspec.structs import replace

from kubedevice.cdi.spec import Mount
from kubedevice.model import names
from kubedevice.model.device_metadata import (
    VERSIONS,
    ClaimIdentity,
    DescribedDevice,
    DescribedRequest,
    DeviceMetadata,
    container_path,
    decode_stream,
    encode_stream,
)
from kubedevice.model.slices import Attribute
from kubedevice.sdk.api.attributes import published_attributes, typed_attributes
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.prepared import PreparedClaim, PrepareResult, safe_token
from kubedevice.system.files import write_atomically

_LONGEST_VALUE = 64


def with_metadata(
    result: PrepareResult, attributes: object, driver: str, claim: Claim, grant: Grant, directory: str
) -> PrepareResult:
    """Adds the file's mount, and the attributes that it shows. Raises ValueError for those, and DriverError."""
    try:
        path = container_path(driver, claim.name, claim.pod_claim_name, grant.request)
    except ValueError as error:
        raise DriverError(f"the claim can have no device metadata: {error}") from None
    mount = Mount(_host_path(directory, grant.request), path, ("bind", "ro"))
    edits = replace(result.edits, mounts=(*result.edits.mounts, mount))
    return replace(result, edits=edits, metadata=published_attributes(grant.device) | checked_attributes(attributes))


def checked_attributes(given: object) -> dict[str, Attribute]:
    """A driver's additions, which follow the rules of a slice's attributes. Raises ValueError."""
    attributes = typed_attributes(given)
    for name, each in attributes.items():
        if problem := names.attribute_name(name):
            raise ValueError(f"attributes: the name {name!r} {problem}")
        if len((each.string or each.version or "").encode()) > _LONGEST_VALUE:
            raise ValueError(f"attributes[{name}] is longer than {_LONGEST_VALUE} bytes")
        if not -(2**63) <= (each.int_value or 0) < 2**63:
            raise ValueError(f"attributes[{name}] does not fit in 64 bits")
    return attributes


def write_files(driver: str, prepared: PreparedClaim, directory: str) -> None:
    """Brings the claim's files up to date. One that is so already keeps its generation. Raises OSError."""
    requests: dict[str, list[DescribedDevice]] = {}
    for each in prepared.devices:
        if (attributes := each.result.metadata) is not None:
            grant, network = each.grant, each.result.status.network_data if each.result.status else None
            pool = grant.published_pool or grant.pool
            device = DescribedDevice(driver, pool, grant.device.name, attributes or None, network)
            requests.setdefault(grant.request, []).append(device)
    claim = prepared.claim
    os.makedirs(directory, exist_ok=True)
    for name, devices in requests.items():
        identity = ClaimIdentity(claim.name, claim.namespace, claim.uid)
        content = DeviceMetadata(identity, claim.pod_claim_name or None, (DescribedRequest(name, tuple(devices)),))
        _write(_host_path(directory, name), content)


def remove_files(directory: str) -> None:
    """Removes a claim's directory, with any draft that a crash has left."""
    for name in os.listdir(directory):
        os.unlink(os.path.join(directory, name))
    os.rmdir(directory)


def _host_path(directory: str, request: str) -> str:
    return os.path.join(directory, f"{safe_token(request.partition('/')[0])}.json")


def _write(path: str, content: DeviceMetadata) -> None:
    def numbered(generation: int) -> DeviceMetadata:
        return replace(content, metadata=replace(content.metadata, generation=generation))

    try:
        with open(path, "rb") as file:
            before = file.read()
    except FileNotFoundError:
        write_atomically(path, encode_stream(numbered(1)), mode=0o644)
    else:
        stored: dict[str, DeviceMetadata] = {}
        with suppress(ValueError):  # a power cut may leave it empty
            stored = decode_stream(before)
        generation = max((each.metadata.generation for each in stored.values()), default=0)
        if stored != dict.fromkeys(VERSIONS, numbered(generation)):
            _overwrite(path, len(before), encode_stream(numbered(generation + 1)))
    if os.stat(path).st_mode & 0o777 != 0o644:  # whatever the umask, any user in the container may read it
        os.chmod(path, 0o644)


def _overwrite(path: str, size: int, content: bytes) -> None:
    """A container's mount follows the inode, so it would never see a file that was renamed into place.

    The file first grows by spaces, and never shrinks. So it stays valid if the disk is full, or if we are killed.
    """
    with open(path, "r+b") as file:
        file.seek(size)
        file.write(b" " * (len(content) - size))
        file.flush()
        file.seek(0)
        file.write(content.ljust(size))
