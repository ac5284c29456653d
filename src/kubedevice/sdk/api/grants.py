"""What a driver is told about a device that has been given out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.devices import Device


@dataclass(frozen=True, kw_only=True)
class Claim:
    """The ResourceClaim that a grant belongs to.

    `pods` names those that had reserved the claim when it was prepared. Others may join later.
    """

    uid: str
    namespace: str
    name: str
    pods: Sequence[str] = ()
    pod_claim_name: str = ""
    """For a claim that was made from a template, its name in the pod's `resourceClaims`."""


@dataclass(frozen=True, kw_only=True)
class Grant:
    """One device, given to one holder."""

    id: str
    """Unique, the same in every call about this grant, and safe as a file name."""
    device: Device
    pool: str = ""
    published_pool: str = ""
    """The pool's name in slices and claims, if that differs: a controller may need a pool for each device there."""
    request: str = ""
    """The request in the claim; `name/alternative` if it came from `firstAvailable`."""
    config: Any = field(default_factory=dict)
    """The opaque parameters in force: the last of `configs`, or empty. A `Driver.config_type`, if there is one."""
    configs: Sequence[Mapping[str, Any]] = ()
    """All opaque parameters for this driver and request: the class's, then the claim's."""
    capacity: Mapping[str, Quantity] = field(default_factory=dict)
    """What this grant takes of a shared device."""
    share_id: str | None = None
    admin: bool = False
    """For monitoring or repair, so the device may be in use by someone else."""
    claim: Claim | None = None
    data: Any = None
    """`Edits.data` from the last time that this grant was prepared, if any."""
