"""From an allocated claim to its grants, and from prepared grants to a CDI spec and the kubelet's answer."""

import hashlib
import re
from collections.abc import Callable, Iterable

from msgspec import Struct, field

from kubedevice.cdi import spec as cdi
from kubedevice.cdi.validation import make_spec
from kubedevice.model.claims import DeviceResult, ResourceClaim, names_request
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.cdi_edits import PrepareResult
from kubedevice.wire.values import ClaimRef, ResponseDevice

DeviceKey = tuple[str, str]

PLUGIN_UID_PREFIX = "plugin-"
"""Of holders through the device plugin API. It is all that a damaged record tells."""

_SAFE = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?")
# A device's first CDI ID must be its own, or the kubelet reports health under a repeated ID and the pod's status is
# refused. CDI has no device without edits, so one that only refers to other vendors' devices gets this.
_PLACEHOLDER = cdi.ContainerEdits(env=("KUBEDEVICE=1",))


class PreparedDevice(Struct, frozen=True):
    """A grant that the driver may have acted on. It is `set_up` once the driver has said so."""

    grant: Grant
    set_up: bool = False
    outcome: PrepareResult = field(default_factory=PrepareResult)
    bound: bool = False
    """Whether `bind` has succeeded since the machine started."""


class PreparedClaim(Struct, frozen=True):
    """All that is known of one claim on this node. It is `ready` when containers may use every grant."""

    claim: Claim
    boot_id: str
    ready: bool
    held: tuple[PreparedDevice, ...]
    awaits_pod: bool = False
    """It was taken for `bind`, and the kubelet has not asked for it, so will not unprepare it either."""
    is_rebuilt: bool = False
    """From its claim, after its record was damaged. It is not `ready`, yet containers may be using it."""

    @property
    def grants(self) -> list[Grant]:
        return [each.grant for each in self.held]


def is_plugin_holder(claim: Claim) -> bool:
    """An allocation through the device plugin API is kept as a claim without a namespace."""
    return not claim.namespace


def safe_token(text: str) -> str:
    """`text`, or a digest of it if it could not be part of a file name or CDI name. Claims are untrusted input."""
    return text if _SAFE.fullmatch(text) else hashlib.sha256(text.encode()).hexdigest()[:32]


def device_keys(grants: Iterable[Grant]) -> set[DeviceKey]:
    return {(grant.pool, grant.device.name) for grant in grants}


def own_results(claim: ResourceClaim, ref: ClaimRef, driver: str) -> list[DeviceResult]:
    """Raises DriverError unless this is the claim that the kubelet means, and it is allocated."""
    if claim.metadata.uid != ref.uid:
        raise DriverError(f"the claim {ref} has been replaced: its uid is {claim.metadata.uid}, not {ref.uid}")
    if not claim.status.allocation:
        raise DriverError(f"the claim {ref} is not allocated")
    return results_of(claim, driver)


def results_of(claim: ResourceClaim, driver: str) -> list[DeviceResult]:
    allocation = claim.status.allocation
    return [result for result in allocation.devices.results if result.driver == driver] if allocation else []


def holds_exactly(holding: PreparedClaim, results: Iterable[DeviceResult]) -> bool:
    """A claim keeps its uid when it is released and allocated anew."""
    held = [(each.request, each.pool, each.device.name, each.share_id or "") for each in holding.grants]
    return held == [(each.request, each.pool, each.device, each.share_id) for each in results]


def holder_of(claim: ResourceClaim) -> Claim:
    pods = tuple(each.name for each in claim.status.reserved_for if each.resource == "pods" and not each.api_group)
    return Claim(uid=claim.metadata.uid, namespace=claim.namespace, name=claim.name, pods=pods)


def grants_of(claim: ResourceClaim, results: Iterable[DeviceResult], find: Callable[[str, str], Device]) -> list[Grant]:
    holder = holder_of(claim)
    all_configs = claim.status.allocation.devices.config if claim.status.allocation else ()
    by_precedence = sorted(all_configs, key=lambda each: each.source != "FromClass")
    grants: dict[str, Grant] = {}
    for index, result in enumerate(results):
        grant_id = "-".join(safe_token(part) for part in (holder.uid, result.device, result.share_id) if part)
        if grant_id in grants:  # one name in two pools, or one device for two admin requests
            grant_id += f".{index}"
        configs = tuple(
            each.opaque.parameters or {}
            for each in by_precedence
            if each.opaque.driver == result.driver and names_request(each.requests, result.request)
        )
        grants[grant_id] = Grant(
            id=grant_id,
            device=find(result.pool, result.device),
            pool=result.pool,
            request=result.request,
            config=configs[-1] if configs else {},
            configs=configs,
            capacity=result.consumed_capacity,
            share_id=result.share_id or None,
            admin=result.admin_access,
            claim=holder,
        )
    return list(grants.values())


def cdi_file_prefix(driver: str) -> str:
    return f"{_cdi_kind(driver).replace('/', '-')}_"


def cdi_file_name(driver: str, uid: str) -> str:
    return f"{cdi_file_prefix(driver)}{safe_token(uid)}.json"


def cdi_spec(driver: str, holding: PreparedClaim) -> cdi.Spec | None:
    """None if the containers get nothing."""
    devices = [cdi.Device(each.grant.id, edits) for each in holding.held if (edits := _own_edits(each.outcome))]
    return make_spec(_cdi_kind(driver), devices) if devices else None


def prepared_devices(driver: str, holding: PreparedClaim) -> tuple[ResponseDevice, ...]:
    return tuple(
        ResponseDevice(
            pool=each.grant.pool,
            device=each.grant.device.name,
            requests=(each.grant.request.partition("/")[0],),
            cdi_ids=(f"{_cdi_kind(driver)}={each.grant.id}", *each.outcome.foreign_ids)
            if _own_edits(each.outcome)
            else (),
            share_id=each.grant.share_id or "",
        )
        for each in holding.held
    )


def _cdi_kind(driver: str) -> str:
    """The prefix is customary, and lets a driver's name begin with a digit, which a vendor's may not."""
    return f"k8s.{driver}/claim"


def _own_edits(outcome: PrepareResult) -> cdi.ContainerEdits | None:
    if outcome.edits != cdi.NO_EDITS:
        return outcome.edits
    return _PLACEHOLDER if outcome.foreign_ids else None
