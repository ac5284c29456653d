"""The limits and layouts of resource.k8s.io in which releases differ. Elsewhere the most lenient rule applies.

They are for new objects: what a server has stored may have come in under the release before. A server drops the fields
of a gate that is off before it validates, so these rules pass over them.
"""

import re
from collections.abc import Iterator

from kubedevice.model import names
from kubedevice.model.claims import ClaimSpec, Derivations, RequestSpec, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.configuration import Configuration
from kubedevice.model.meta import Object
from kubedevice.model.problems import ErrorType, FieldPath, MapKey, Problem, forbidden, invalid, too_many
from kubedevice.model.quantity import NANO
from kubedevice.model.releases import (
    CONSUMABLE_CAPACITY,
    DERIVED_ATTRIBUTES,
    FRACTIONAL_RANGE,
    LIST_ATTRIBUTES,
    NODE_ALLOCATABLE,
    PARTITIONS,
    TAINTS,
    Release,
)
from kubedevice.model.slices import DeviceTaintRule, RequestPolicy, ResourceSlice, SliceDevice, SliceSpec
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems, SelectorCheck
from kubedevice.model.validation.slices import off_the_steps

_DEVICES = ("spec", "devices")
_MAX_ADVANCED_DEVICES = 64
_MILLI = NANO // 1000


def release_problems(obj: Object, configuration: Configuration, check: SelectorCheck | None) -> Problems:
    """Why the API server of that release, with those gates, would refuse an object that passes `validate`."""
    match obj:
        case ResourceSlice():
            found = _slice(obj.spec, configuration)
        case ResourceClaim():
            found = _claim(("spec",), obj.spec, configuration, check)
        case ResourceClaimTemplate():
            found = _claim(("spec", "spec"), obj.spec.spec, configuration, check)
        case DeviceTaintRule():
            found = _effect(("spec", "taint"), obj.spec.taint.effect, configuration.release)
        case _:
            return
    for problem in found:
        yield problem._replace(message=f"{problem.message} (in Kubernetes {configuration.release})")


def _slice(spec: SliceSpec, configuration: Configuration) -> Problems:
    release = configuration.release
    if configuration.enables(PARTITIONS):
        yield from _counters_apart(spec) if release.has_counters_apart else _counters_within(spec)
    is_large = len(spec.devices) > _MAX_ADVANCED_DEVICES and release.halves_advanced_slices
    if is_large and (feature := next(_advanced_features(spec, configuration), None)):
        problem = too_many(_DEVICES, len(spec.devices), _MAX_ADVANCED_DEVICES)
        yield problem._replace(message=f"{problem.message} if a device has {feature}")
    for index, device in enumerate(spec.devices):
        path = (*_DEVICES, index)
        if device.taints and configuration.enables(TAINTS):
            yield from rules.at_most((*path, "taints"), device.taints, 16 if release.takes_16_device_taints else 4)
            for position, taint in enumerate(device.taints):
                yield from _effect((*path, "taints", position), taint.effect, release)
        if device.allow_multiple_allocations and configuration.enables(CONSUMABLE_CAPACITY):
            for name, capacity in device.capacity.items():
                if policy := capacity.request_policy:
                    here = (*path, "capacity", MapKey(name), "requestPolicy")
                    yield from (
                        _thousandths(here, policy) if configuration.enables(FRACTIONAL_RANGE) else _whole(here, policy)
                    )
        if "ephemeral-storage" in device.node_allocatable_resources and not release.charges_devices_for_storage:
            storage = (*path, "nodeAllocatableResources", MapKey("ephemeral-storage"))
            if configuration.enables(NODE_ALLOCATABLE):
                yield invalid(storage, "ephemeral-storage", "must be cpu, memory or a size of hugepages")
        if release.bounds_version_attributes:
            yield from _version_numbers(path, device)


def _advanced_features(spec: SliceSpec, configuration: Configuration) -> Iterator[str]:
    if configuration.enables(TAINTS) and any(each.taints for each in spec.devices):
        yield "taints"
    if configuration.enables(PARTITIONS) and any(each.consumes_counters for each in spec.devices):
        yield "`consumesCounters`"
    attributes = (each for device in spec.devices for each in device.attributes.values())
    if configuration.enables(LIST_ATTRIBUTES) and any(each.members for each in attributes):
        yield "a list attribute"


def _counters_apart(spec: SliceSpec) -> Problems:
    if spec.shared_counters and spec.devices:
        detail = "only one of `sharedCounters` and `devices` is allowed; put the counters in another slice of the pool"
        yield forbidden(("spec", "sharedCounters"), detail)
    yield from rules.at_most(("spec", "sharedCounters"), spec.shared_counters, 8)
    for index, device in enumerate(spec.devices):
        if device.consumes_counters:
            yield from rules.at_most((*_DEVICES, index, "consumesCounters"), device.consumes_counters, 2)


def _counters_within(spec: SliceSpec) -> Problems:
    if (count := sum(len(each.counters) for each in spec.shared_counters)) > 32:
        yield invalid(("spec", "sharedCounters"), count, "the total number of shared counters must not exceed 32")
    uses = [(index, use) for index, device in enumerate(spec.devices) for use in device.consumes_counters]
    if (count := sum(len(use.counters) for _, use in uses)) > 1024:
        yield invalid(_DEVICES, count, "the total number of counters in devices must not exceed 1024")
    if uses and not spec.shared_counters:
        index, use = uses[0]
        path = (*_DEVICES, index, "consumesCounters", 0, "counterSet")
        yield invalid(path, use.counter_set, "must name one of the sharedCounters of this same slice")


def _effect(path: FieldPath, effect: str, release: Release) -> Problems:
    if effect == "None" and not release.has_taint_effect_none:
        yield from rules.optional_choice((*path, "effect"), effect, ("NoExecute", "NoSchedule"))


def _whole(path: FieldPath, policy: RequestPolicy) -> Problems:
    """Without DRAFractionalCapacityRange, the server rounds each amount up to a whole number."""
    why = f", since amounts are rounded up to whole numbers without {FRACTIONAL_RANGE.name}"
    rounded = [int(each) for each in policy.valid_values]
    for problem in (*rules.unique((*path, "validValues"), rounded), *off_the_steps(path, policy, NANO)):
        yield problem._replace(message=problem.message + why)


def _thousandths(path: FieldPath, policy: RequestPolicy) -> Problems:
    if valid := policy.valid_range:
        amounts = {"default": policy.default, "min": valid.min, "max": valid.max, "step": valid.step}
        for field, amount in amounts.items():
            if amount is not None and amount.nanos % _MILLI:
                here = (*path, field) if field == "default" else (*path, "validRange", field)
                yield invalid(here, amount, "must be a whole number of thousandths")
        yield from off_the_steps(path, policy, 1)


def _version_numbers(path: FieldPath, device: SliceDevice) -> Problems:
    for name, attribute in device.attributes.items():
        for text in attribute.versions or filter(None, [attribute.version]):
            if any(int(number) not in rules.INT64 for number in re.split("[-+.]", text)[:3]):
                yield invalid((*path, "attributes", MapKey(name)), text, "each number must fit in 64 bits")


def _claim(path: FieldPath, spec: ClaimSpec, configuration: Configuration, check: SelectorCheck | None) -> Problems:
    for index, request in enumerate(spec.devices.requests):
        here = (*path, "devices", "requests", index)
        if request.exactly:
            yield from _request((*here, "exactly"), request.exactly, configuration, check)
        for position, alternative in enumerate(request.first_available):
            yield from _request((*here, "firstAvailable", position), alternative, configuration, check)


def _request(path: FieldPath, spec: RequestSpec, configuration: Configuration, check: SelectorCheck | None) -> Problems:
    release = configuration.release
    for index, toleration in enumerate(spec.tolerations if configuration.enables(TAINTS) else ()):
        yield from _effect((*path, "tolerations", index), toleration.effect, release)
    if spec.capacity and release.checks_capacity_names and configuration.enables(CONSUMABLE_CAPACITY):
        for name in spec.capacity.requests:
            yield from rules.name((*path, "capacity", "requests", MapKey(name)), name, names.attribute_name)
    if check and configuration.enables(DERIVED_ATTRIBUTES) and not configuration.enables(LIST_ATTRIBUTES):
        for index, each in enumerate(spec.derived_attributes):
            if problem := check(Derivations((each.expression,), may_be_lists=False)):
                yield Problem((*path, "derivedAttributes", index, "expression"), ErrorType.INVALID, problem)
