"""The record of an attachment, which is a Lease in the controller's namespace, and its stored format.

There is one for each device, so that the API server itself refuses a second attachment. The controller writes it
before it calls `bind`, and deletes it once `unbind` has returned. The node is the Lease's holder from before `prepare`
until after `unprepare`. Each side writes only the version that it has read, so a node cannot take a record that is
being unbound, and the controller cannot unbind one that a node holds.

A release must read whatever earlier ones wrote: add fields only with defaults.
"""

import hashlib
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import Lease
from kubedevice.model.meta import ObjectMeta
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state import checkpoint
from kubedevice.sdk.state.pool_names import own_pool
from kubedevice.sdk.state.prepared import Phase, PreparedClaim, PreparedDevice, safe_token

FORMAT = 1
DRIVER_LABEL = "kubedevice.io/attachment-of"
NODE_LABEL = "kubedevice.io/attached-to"
"""The node's name, or a digest of one that no label could hold."""
RECORD_ANNOTATION = "kubedevice.io/attachment"
NODE_ANNOTATION = "kubedevice.io/node"
"""For admission policies, which cannot read JSON."""


class AttachmentPhase(StrEnum):
    """How far the controller has come. It is written before the call that it names."""

    BINDING = "Binding"
    BOUND = "Bound"
    UNBINDING = "Unbinding"


class Attachment(msgspec.Struct, frozen=True):
    """One device that is, or may be, attached to a node for a claim."""

    claim: Claim
    grant: Grant
    node: str
    phase: AttachmentPhase = AttachmentPhase.BINDING

    def __str__(self) -> str:
        claim = f"{self.claim.namespace}/{self.claim.name}"
        return f"{self.grant.pool}/{self.grant.device.name} on {self.node} for the claim {claim}"


class _Header(msgspec.Struct, frozen=True):
    format: int


class _Record(_Header, frozen=True):
    phase: AttachmentPhase
    node: str
    claim: msgspec.Raw
    """With its one grant, as a driver's checkpoint has them."""


def lease_name(driver: str, pool: str, device: str) -> str:
    """The name of a device's record, under whichever pool it is published."""
    return f"{device}.{hashlib.sha256(f'{driver}/{own_pool(pool)}/{device}'.encode()).hexdigest()[:20]}"


def lease_labels(driver: str, node: str) -> dict[str, str]:
    return {DRIVER_LABEL: driver.lower(), NODE_LABEL: safe_token(node) if names.label_value(node) else node}


def new_lease(driver: str, attachment: Attachment) -> Lease:
    name = lease_name(driver, attachment.grant.pool, attachment.grant.device.name)
    return with_attachment(Lease(ObjectMeta(name, labels=lease_labels(driver, attachment.node))), attachment)


def with_attachment(lease: Lease, attachment: Attachment) -> Lease:
    """The Lease with this record in it."""
    claim = PreparedClaim(attachment.claim, "", Phase.UNFINISHED, (PreparedDevice(attachment.grant),))
    record = _Record(FORMAT, attachment.phase, attachment.node, msgspec.Raw(checkpoint.encode(claim).strip()))
    ours = {RECORD_ANNOTATION: msgspec.json.encode(record).decode(), NODE_ANNOTATION: attachment.node}
    return replace(lease, metadata=replace(lease.metadata, annotations=lease.metadata.annotations | ours))


def held_by(lease: Lease, node: str) -> Lease:
    """The Lease with that node as its holder, or with none."""
    return replace(lease, spec=replace(lease.spec, holder_identity=node))


def attachment_in(lease: Lease) -> Attachment:
    """Raises DriverError if the record is damaged or from a later release."""
    content = lease.metadata.annotations.get(RECORD_ANNOTATION, "")
    try:
        if (found := msgspec.json.decode(content, type=_Header).format) > FORMAT:
            raise DriverError(f"it has format {found}, and this release of kubedevice reads only {FORMAT}")
        record = msgspec.json.decode(content, type=_Record)
        prepared = checkpoint.decode(bytes(record.claim))
        [grant] = prepared.grants
    except (ValueError, DriverError) as error:
        raise DriverError(f"cannot read the attachment in the Lease {lease.full_name}: {error}") from None
    return Attachment(prepared.claim, grant, record.node, record.phase)
