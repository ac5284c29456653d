"""From an allocated claim to its grants, with the opaque parameters parsed into the type that the driver declares."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from kubedevice.model import names
from kubedevice.model.claims import POD_CLAIM_ANNOTATION, DeviceResult, ResourceClaim, names_request
from kubedevice.model.problems import did_you_mean, quoted
from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import DriverError, summary
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.prepared import PreparedClaim, safe_token
from kubedevice.wire.values import ClaimRef

if TYPE_CHECKING:
    from msgspec.inspect import Type

_CUSTOMARY_KEYS = ("apiVersion", "kind")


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
    held = [(each.request, each.pool, each.device.name, each.share_id or "") for each in prepared.grants]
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


def check_config_type(driver: Driver) -> None:
    """Raises DriverError for a `config_type` that is of no use, so that it shows before the first claim."""
    if driver.config_type is not None:
        try:
            fields = getattr(_shape_of(driver.config_type), "fields", None)
        except (TypeError, NameError) as error:
            raise DriverError(f"the config_type of {driver.name} cannot be used: {error}") from None
        if fields is None:
            raise DriverError(f"the config_type of {driver.name} must be a dataclass, not {driver.config_type!r}")


def configured(driver: Driver, grant: Grant) -> Grant:
    """The grant with its config parsed. All must be well formed, but only the last counts. Raises DriverError."""
    if (kind := driver.config_type) is None:
        return grant
    try:
        parsed = [_parse(each, kind) for each in grant.configs or [{}]]
    except Exception as error:  # `__post_init__` is the driver's code
        cause = error if isinstance(error, ValueError | msgspec.ValidationError) else summary(error)
        where = f" in the request {grant.request}" if grant.request else ""
        raise DriverError(f"invalid {kind.__name__} for {driver.name}{where}: {cause}") from None
    return replace(grant, config=parsed[-1])


def configured_if_possible(driver: Driver, grant: Grant) -> Grant:
    """The same for undoing, which must go on even if a later version of the driver refuses what an earlier took."""
    for configs in (grant.configs, grant.configs[-1:], ()):
        try:
            return replace(grant, config=configured(driver, replace(grant, configs=configs)).config)
        except DriverError:
            continue
    return grant


@cache
def _shape_of(kind: type) -> "Type":
    from msgspec import inspect

    return inspect.type_info(kind)


def _parse(parameters: Mapping[str, Any], kind: type) -> object:
    spellings: dict[str, str] = {}
    try:
        return msgspec.convert(_keyed(parameters, _shape_of(kind), "", spellings), kind, dec_hook=_custom)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = re.sub(r"\w+", lambda name: spellings.get(name[0], name[0]), path.strip(".`"))
        problem = re.sub(r"(?<=field `)\w+", lambda name: _camel(name[0]), problem)
        raise ValueError(f"{path}: {problem}" if path else problem) from None


def _custom(kind: type, value: Any) -> Quantity:
    if kind is not Quantity:
        raise TypeError(f"a config cannot hold a {kind.__name__}")
    return Quantity.decode(value)


def _camel(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])_([a-z0-9])", lambda found: found[1].upper(), name)


def _keyed(value: Any, shape: Any, path: str, spellings: dict[str, str]) -> Any:
    """The value under the keys that msgspec knows. It passes over unknown ones, so those raise here."""
    for each in getattr(shape, "types", (shape,)):
        each = getattr(each, "type", each)  # through Annotated
        if isinstance(value, list) and hasattr(each, "item_type"):
            return [_keyed(item, each.item_type, f"{path}[{index}]", spellings) for index, item in enumerate(value)]
        if isinstance(value, list) and len(getattr(each, "item_types", ())) == len(value):
            return [_keyed(item, each.item_types[i], f"{path}[{i}]", spellings) for i, item in enumerate(value)]
        if isinstance(value, Mapping) and hasattr(each, "value_type"):
            return {key: _keyed(item, each.value_type, f"{path}[{key}]", spellings) for key, item in value.items()}
        if isinstance(value, Mapping) and hasattr(each, "fields"):
            tag_field = getattr(each, "tag_field", None)
            if not tag_field or value.get(tag_field, each.tag) == each.tag:
                return _keyed_fields(value, each, path, spellings)
        if hasattr(each, "values") and value not in each.values and each is shape:
            raise ValueError(f"{path}: {quoted(value)} is not one of {', '.join(map(quoted, each.values))}")
    return value


def _keyed_fields(value: Mapping[str, Any], shape: Any, path: str, spellings: dict[str, str]) -> dict[str, Any]:
    fields = {key: field for field in shape.fields for key in (field.encode_name, _camel(field.encode_name))}
    kept = {}
    for key, item in value.items():
        where = f"{path}: " if path else ""
        if field := fields.get(key):
            if field.encode_name in kept:
                raise ValueError(f"{where}{quoted(key)} is given in two spellings")
            if item is not None or field.required:  # to Kubernetes, null means unset
                spellings[field.encode_name] = key
                kept[field.encode_name] = _keyed(item, field.type, f"{path}.{key}".lstrip("."), spellings)
        elif key == getattr(shape, "tag_field", None):
            kept[key] = item
        elif path or key not in _CUSTOMARY_KEYS:
            known = [_camel(each.encode_name) for each in shape.fields]
            hint = did_you_mean(key, known) or f"; the keys are {', '.join(known)}"
            raise ValueError(f"{where}unknown key {quoted(key)}{hint}")
    return kept
