"""How much of a device's capacity a request takes."""

from collections.abc import Mapping
from typing import TypeVar

from kubedevice.model.quantity import Notation, Quantity
from kubedevice.model.slices import Capacity, SliceDevice

V = TypeVar("V")


def spelling(published: Mapping[str, V], driver: str, name: str) -> str | None:
    """The key under which a device publishes an attribute or capacity. A bare name is in the driver's domain."""
    if name in published:
        return name
    domain, slash, identifier = name.rpartition("/")
    other = f"{driver}/{name}" if not slash else identifier if domain == driver else None
    return other if other in published else None


def consumption(driver: str, device: SliceDevice, requested: Mapping[str, Quantity]) -> dict[str, Quantity] | None:
    """What a share would take of each capacity, or None if the device is unfit even when idle.

    A device that is not shareable is taken whole, so the request only filters and nothing is consumed.
    """
    wanted: dict[str, Quantity] = {}
    for name, amount in requested.items():
        key = spelling(device.capacity, driver, name)
        if key is None or amount > device.capacity[key].value:
            return None
        wanted[key] = max(amount, wanted.get(key, amount))
    consumed = {}
    for name, capacity in device.capacity.items() if device.allow_multiple_allocations else ():
        share = _share(capacity, wanted.get(name))
        if share is None or share > capacity.value:
            return None
        consumed[name] = share
    return consumed


def _share(capacity: Capacity, amount: Quantity | None) -> Quantity | None:
    policy = capacity.request_policy
    if amount is None:
        return policy.default if policy and policy.default is not None else capacity.value
    if policy and policy.valid_values:
        return next((value for value in policy.valid_values if value >= amount), None)
    valid = policy.valid_range if policy else None
    if valid is None or valid.min is None:
        return amount
    if amount < valid.min:
        return valid.min
    if valid.step is not None:
        steps = -((valid.min - amount).nanos // valid.step.nanos)
        # Kubernetes prints a rounded amount in binary notation, whatever was asked for.
        amount = Quantity(valid.min.nanos + steps * valid.step.nanos, Notation.BINARY)
    return amount if valid.max is None or amount <= valid.max else None
