"""From an allocated claim to its grants, with the opaque parameters parsed into the type that the driver declares."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from kubedevice.model import names
from kubedevice.model.claims import POD_CLAIM_ANNOTATION, DeviceResult, ResourceClaim, names_request
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.pool_names import name_if_other, own_pool
from kubedevice.sdk.state.prepared import PreparedClaim, safe_token
from kubedevice.wire.values import ClaimRef

if TYPE_CHECKING:
    from kubedevice.sdk.api.controller import Controller


def own_results(claim: ResourceClaim, ref: ClaimRef, driver: str) -> list[DeviceResult]:
    """The driver's results. Raises DriverError unless this is the claim that the kubelet means, and it is allocated."""
    if claim.metadata.uid != ref.uid:
        raise DriverError(f"the claim {ref} has been replaced: its uid is {claim.metadata.uid}, not {ref.uid}")
    if not claim.status.allocation:
        raise DriverError(f"the claim {ref} is not allocated")
    return results_of(claim, driver)


def results_of(claim: ResourceClaim, driver: str) -> list[DeviceResult]:
    """The claim's allocation results that are for this driver."""
    allocation = claim.status.allocation
    return [result for result in allocation.devices.results if result.driver == driver] if allocation else []


def holds_exactly(prepared: PreparedClaim, results: Iterable[DeviceResult]) -> bool:
    """Whether the record is of these results. A claim keeps its uid when it is released and allocated anew."""
    held = [(it.request, it.published_pool or it.pool, it.device.name, it.share_id or "") for it in prepared.grants]
    return held == [(each.request, each.pool, each.device, each.share_id) for each in results]


def holder_of(claim: ResourceClaim) -> Claim:
    """The claim as a driver sees it."""
    pods = tuple(each.name for each in claim.status.reserved_for if each.resource == "pods" and not each.api_group)
    in_pod = claim.metadata.annotations.get(POD_CLAIM_ANNOTATION, "")
    if names.dns_label(in_pod):  # whoever makes a claim can write anything there, but no pod has such a name
        in_pod = ""
    return Claim(uid=claim.metadata.uid, namespace=claim.namespace, name=claim.name, pods=pods, pod_claim_name=in_pod)


def grants_of(claim: ResourceClaim, results: Iterable[DeviceResult], find: Callable[[str, str], Device]) -> list[Grant]:
    """A grant for each result. `find` gives the device with a pool and a name."""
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
            pool=own_pool(result.pool),
            published_pool=name_if_other(result.pool),
            request=result.request,
            config=configs[-1] if configs else {},
            configs=configs,
            capacity=result.consumed_capacity,
            share_id=result.share_id or None,
            admin=result.admin_access,
            claim=holder,
        )
    return list(grants.values())


def check_config_type(driver: "Driver | Controller") -> None:
    """Raises DriverError for a `config_type` that is of no use, so that it shows before the first claim."""
    if driver.config_type is not None:
        from kubedevice.sdk.state.config import shape_of

        try:
            fields = getattr(shape_of(driver.config_type), "fields", None)
        except (TypeError, NameError) as error:
            raise DriverError(f"the config_type of {driver.name} cannot be used: {error}") from None
        if fields is None:
            raise DriverError(f"the config_type of {driver.name} must be a dataclass, not {driver.config_type!r}")


def configured(driver: "Driver | Controller", grant: Grant) -> Grant:
    """The grant with its config parsed. All must be well formed, but only the last counts. Raises DriverError."""
    if (kind := driver.config_type) is None:
        return grant
    from kubedevice.sdk.state.config import ConfigError, parse_config

    try:
        parsed = [parse_config(each, kind) for each in grant.configs or [{}]]
    except ConfigError as error:
        where = f" in the request {grant.request}" if grant.request else ""
        raise DriverError(f"invalid {kind.__name__} for {driver.name}{where}: {error}") from None
    return replace(grant, config=parsed[-1])


def configured_if_possible(driver: "Driver | Controller", grant: Grant) -> Grant:
    """The same for undoing, which must go on even if a later version of the driver refuses what an earlier took."""
    for configs in (grant.configs, grant.configs[-1:], ()):
        try:
            return replace(grant, config=configured(driver, replace(grant, configs=configs)).config)
        except DriverError:
            continue
    return grant
