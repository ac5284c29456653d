"""What a device costs its node. It is apart from `devices`, so that only a driver that uses it loads it."""

from dataclasses import KW_ONLY, dataclass

from kubedevice.model.quantity import Quantity


@dataclass(frozen=True)
class NodeResource:
    """How much of one of its node's resources, such as `cpu` or `memory`, a device takes from other pods.

    `amount` is what the device itself is: in all, or for each unit that a claim consumes of `capacity`. Pods cannot
    share a claim that has such a device. `per_pod` and `per_container` are what each user needs besides.
    """

    amount: str | int | float | Quantity | None = None
    _: KW_ONLY
    capacity: str = ""
    per_pod: str | int | float | Quantity | None = None
    per_container: str | int | float | Quantity | None = None
