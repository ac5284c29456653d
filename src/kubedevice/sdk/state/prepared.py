"""The record of a claim that holds devices on this node, and the table of its life cycle."""

import hashlib
import re
from enum import Enum, Flag, StrEnum, auto

from msgspec import Struct, field

from kubedevice.cdi import spec as cdi
from kubedevice.model.claims import DeviceStatus
from kubedevice.model.slices import Attribute
from kubedevice.sdk.api.grants import Claim, Grant

PLUGIN_UID_PREFIX = "plugin-"
"""Of holders through the device plugin API. It is all that a damaged record tells."""

_SAFE = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?")


class Api(StrEnum):
    """The kubelet API through which devices are held."""

    DRA = "dra"
    DEVICE_PLUGIN = "device-plugin"


class Phase(Enum):
    """Where a claim is in its life on this node. In every phase its devices are kept from others."""

    UNFINISHED = auto()
    """A prepare or an unprepare has begun and not succeeded. The kubelet will repeat it."""
    AWAITING_POD = auto()
    """It was taken for `bind`. The kubelet has not asked for it, and so will not unprepare it either."""
    PREPARED = auto()
    """Containers may use every device, until the node reboots."""
    REBUILT = auto()
    """Its record was damaged and made again from the claim. Its edits are lost, yet containers may be using it."""


class Step(Enum):
    """What can happen to a claim. Each step is checkpointed before the driver acts or the kubelet hears of it."""

    BIND = auto()
    BEGIN_PREPARE = auto()
    END_PREPARE = auto()
    BEGIN_UNPREPARE = auto()


NEXT_PHASE: dict[tuple[Phase | None, Step], Phase] = {
    (None, Step.BIND): Phase.AWAITING_POD,
    (None, Step.BEGIN_PREPARE): Phase.UNFINISHED,
    (Phase.AWAITING_POD, Step.BIND): Phase.AWAITING_POD,
    (Phase.AWAITING_POD, Step.BEGIN_PREPARE): Phase.UNFINISHED,
    (Phase.AWAITING_POD, Step.BEGIN_UNPREPARE): Phase.AWAITING_POD,
    (Phase.UNFINISHED, Step.BIND): Phase.UNFINISHED,
    (Phase.UNFINISHED, Step.BEGIN_PREPARE): Phase.UNFINISHED,
    (Phase.UNFINISHED, Step.END_PREPARE): Phase.PREPARED,
    (Phase.UNFINISHED, Step.BEGIN_UNPREPARE): Phase.UNFINISHED,
    (Phase.PREPARED, Step.BIND): Phase.UNFINISHED,  # after a reboot
    (Phase.PREPARED, Step.BEGIN_PREPARE): Phase.UNFINISHED,  # after a reboot
    (Phase.PREPARED, Step.BEGIN_UNPREPARE): Phase.UNFINISHED,  # or a crash halfway would leave it looking prepared
    (Phase.REBUILT, Step.BIND): Phase.REBUILT,
    (Phase.REBUILT, Step.BEGIN_PREPARE): Phase.REBUILT,
    (Phase.REBUILT, Step.END_PREPARE): Phase.PREPARED,
    (Phase.REBUILT, Step.BEGIN_UNPREPARE): Phase.UNFINISHED,
}
"""The life cycle of a claim. None means that it has no record, as it has again once an unprepare succeeds.

A prepare or bind that fails is undone as an unprepare is. If containers may be using the claim, nothing is undone,
and it goes back to its earlier phase.
"""


class Done(Flag):
    """Which of the driver's calls have succeeded for one device. A reboot clears `BIND`."""

    NOTHING = 0
    BIND = auto()
    PREPARE = auto()


class PrepareResult(Struct, frozen=True):
    """What preparing one grant came to. `status` does not yet name its device."""

    edits: cdi.ContainerEdits = cdi.NO_EDITS
    foreign_ids: tuple[str, ...] = ()
    status: DeviceStatus | None = None
    metadata: dict[str, Attribute] | None = None
    """The attributes in its device metadata file, if it has one."""


class PreparedDevice(Struct, frozen=True):
    """One grant that the driver may have acted on, and how far it came."""

    grant: Grant
    done: Done = Done.NOTHING
    result: PrepareResult = field(default_factory=PrepareResult)


class PreparedClaim(Struct, frozen=True):
    """The checkpoint's record of one claim, or of the devices that one container has from the device plugin."""

    claim: Claim
    boot_id: str
    phase: Phase
    devices: tuple[PreparedDevice, ...]

    @property
    def grants(self) -> list[Grant]:
        return [each.grant for each in self.devices]


def api_of(holder: Claim) -> Api:
    """The API that a holder came through. The checkpoint marks a device plugin's by an empty namespace."""
    return Api.DRA if holder.namespace else Api.DEVICE_PLUGIN


def safe_token(text: str) -> str:
    """`text`, or a digest of it if it could not be part of a file name or CDI name. Claims are untrusted input."""
    return text if _SAFE.fullmatch(text) else hashlib.sha256(text.encode()).hexdigest()[:32]
