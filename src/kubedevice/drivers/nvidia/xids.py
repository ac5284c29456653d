"""What XIDs and NVML's recovery action mean for a device's health. No XID has a message that takes it back."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.drivers.nvidia.naming import DRIVER
from kubedevice.sdk.api.devices import Health, Taint

APPLICATION_XIDS = "13,31,43,45,68,109"
"""Those that NVIDIA's own drivers ignore."""
ACTION_CHANGED = 154
LOST = Health("unhealthy", "the GPU has fallen off the bus", taint=Taint(f"{DRIVER}/gpu-lost"))

# By NVIDIA's XID catalogue: those that concern only an application or nobody, and those that need a reset or reboot.
_PASSING = {8, 11, 13, 25, 31, 32, 37, 38, 43, 44, 45, 63, 66, 67, 68, 69, 92, 93, 94, 106, 107, 121, 137, 141}
_PASSING |= {152, 153, 157, 160, 161}
_LASTING = {46, 48, 62, 64, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158}
_ACTIONS = {
    1: "a reset of the GPU",
    2: "a reboot of the node",
    3: "peer-to-peer traffic to be drained",
    4: "the GPU to be drained and reset",
    5: "the IMEX domain to be recovered",
    6: "a reset of the bus",
    7: "a reboot of the system",
}


class Xid(Struct, frozen=True):
    number: int
    gpu_instance: int | None
    seen_at: float
    """By the monotonic clock, which all processes of one boot share."""
    awaits_recovery: bool = False
    """NVML has asked for a recovery action since."""
    refused_calls: bool = False
    """The GPU has answered RESET_REQUIRED since."""


def still_open(
    xids: Sequence[Xid], action: int | None, settled_before: float, refuses_calls: bool | None = None
) -> list[Xid]:
    """`action` is NVML's: 0 for none, and None if it does not say. It may lag, so a recent XID stays in any case.

    An action that comes without an XID is kept as one.
    """
    if action:
        return [
            replace(each, awaits_recovery=True, refused_calls=each.refused_calls or bool(refuses_calls))
            for each in xids or [Xid(ACTION_CHANGED, None, settled_before)]
        ]
    return [each for each in xids if each.seen_at > settled_before or not _is_over(each, action, refuses_calls)]


def _is_over(xid: Xid, action: int | None, refuses_calls: bool | None) -> bool:
    if xid.awaits_recovery:
        return action == 0 or (xid.refused_calls and refuses_calls is False)
    return xid.number in _PASSING or (action == 0 and xid.number not in _LASTING)


def awaits_reset(xids: Sequence[Xid], settled_before: float) -> bool:
    """Whether any of those that are still open will not pass by itself."""
    return any(
        each.awaits_recovery or (each.seen_at <= settled_before and each.number not in _PASSING) for each in xids
    )


def health_of(xids: Sequence[Xid], action: int | None, gpu_instance: int | None) -> Health:
    """Of a whole GPU, or of a MIG device in `gpu_instance`. `action` is NVML's last answer."""
    own = [
        each.number
        for each in xids
        if each.number != ACTION_CHANGED and (each.number in _LASTING or each.gpu_instance in (None, gpu_instance))
    ]
    own.sort(key=lambda number: (number not in _LASTING, number in _PASSING))
    reasons = [f"XID {number}" for number in dict.fromkeys(own)]
    if action:
        reasons.append(f"NVML asks for {_ACTIONS.get(action, f'the recovery action {action}')}")
    elif action is None and any(each.awaits_recovery for each in xids):
        reasons.append("NVML has asked for a recovery action, and has not said that it is done")
    if not reasons:
        return Health()
    taint = Taint(f"{DRIVER}/xid", value=str(own[0] if own else ACTION_CHANGED))
    return Health("unhealthy", "; ".join(reasons), taint=taint)
