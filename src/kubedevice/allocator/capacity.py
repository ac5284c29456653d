"""How much of a device's capacity, or of a counter with a policy, a request takes."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from kubedevice.model.configuration import Configuration
from kubedevice.model.quantity import NANO, Notation, Quantity
from kubedevice.model.releases import FRACTIONAL_RANGE
from kubedevice.model.slices import RequestPolicy, SliceDevice, ValidRange

V = TypeVar("V")

_MILLI = NANO // 1000
_INT_MAX = 2**63 - 1


class CapacityError(Exception):
    """The scheduler cannot work out what a request takes of a device, and fails."""


def spelling(published: Mapping[str, V], driver: str, name: str) -> str | None:
    """The key under which a device publishes an attribute or capacity. A bare name is in the driver's domain."""
    if name in published:
        return name
    return other if (other := other_spelling(driver, name)) in published else None


def other_spelling(driver: str, name: str) -> str:
    """With the driver's domain if it lacks it, and the other way round. Empty for a name in another domain."""
    domain, slash, identifier = name.rpartition("/")
    return f"{driver}/{name}" if not slash else identifier if domain == driver else ""


def may_fail(requested: Mapping[str, Quantity]) -> bool:
    """If false, these amounts raise CapacityError on no device."""
    identifiers = {name.rpartition("/")[2] for name in requested}
    return len(identifiers) < len(requested) or any(
        each.nanos % _MILLI or each.nanos > _INT_MAX * _MILLI // 2 for each in requested.values()
    )


def wanted_of(
    driver: str, device: SliceDevice, requested: Mapping[str, Quantity], of_counters: Collection[str] = ()
) -> dict[str, Quantity] | None:
    """The amounts by the device's names for them, or None if it lacks one. Raises CapacityError.

    `of_counters` are the names from which its counters take their value. They need not be capacities of its own.
    """
    wanted: dict[str, Quantity] = {}
    is_missing = False
    for name, amount in requested.items():
        if (
            key := spelling(device.capacity, driver, name) or spelling(dict.fromkeys(of_counters), driver, name)
        ) is None:
            is_missing = True
        elif key in wanted:
            raise CapacityError(f"capacity {key} is requested both with and without the driver's domain")
        else:
            wanted[key] = amount
    return None if is_missing else wanted


def consumption(
    device: SliceDevice, wanted: Mapping[str, Quantity], configuration: Configuration
) -> dict[str, Quantity] | None:
    """What a share would take of each capacity, or None if even an idle device has too little. Raises CapacityError."""
    shares = {
        name: share(each.value, each.request_policy, wanted.get(name), configuration)
        for name, each in device.capacity.items()
    }
    fitting = {name: each for name, each in shares.items() if each is not None and each <= device.capacity[name].value}
    return fitting if len(fitting) == len(shares) else None


def share(
    total: Quantity, policy: RequestPolicy | None, amount: Quantity | None, configuration: Configuration
) -> Quantity | None:
    """An amount as the policy rounds it, or None if the policy refuses it. Raises CapacityError."""
    if amount is None:
        return policy.default if policy and policy.default is not None else total
    if policy and policy.valid_values:
        return next((value for value in policy.valid_values if value >= amount), None)
    valid = policy.valid_range if policy else None
    if valid is None or valid.min is None:
        return amount
    if amount < valid.min:
        return valid.min
    if valid.step is not None:
        notation = valid.step.notation if configuration.release.prints_share_as_step else Notation.BINARY
        amount = Quantity(_stepped(amount, valid.min, valid.step, _unit(valid, configuration)), notation)
    return amount if valid.max is None or amount <= valid.max else None


def _unit(valid: ValidRange, configuration: Configuration) -> int:
    """The scheduler counts in thousandths if it can, and else rounds everything up to whole numbers first."""
    bounds = (each.nanos for each in (valid.min, valid.max, valid.step) if each is not None)
    in_thousandths = all(not each % _MILLI and each <= _INT_MAX * _MILLI for each in bounds)
    return _MILLI if in_thousandths and configuration.enables(FRACTIONAL_RANGE) else NANO


def _stepped(amount: Quantity, least: Quantity, step: Quantity, unit: int) -> int:
    asked, start, stride = (-(-each.nanos // unit) for each in (amount, least, step))
    rounded = start + -((start - asked) // stride) * stride
    if rounded > _INT_MAX or (unit == _MILLI and amount.nanos % unit):
        raise CapacityError(f"the request {amount} cannot be represented in the device's range arithmetic")
    return rounded * unit
