"""The mount that keeps a container from starting unless the driver has seen it through NRI.

A runtime goes on without a plugin that is away or slow. So each grant's CDI device has a mount whose source cannot
exist, which the plugin replaces when the container is created. It also tells which grants a container has.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from kubedevice.cdi.spec import Mount
from kubedevice.sdk.state.prepared import PreparedDevice, PrepareResult

_DIRECTORY = "/.kubedevice"
"""Where a container has the mounts that keep it from starting unless a driver has seen it through NRI.

It is below no directory at which a pod may have a volume, which could be read-only or the host's.
"""
_HARMLESS = "/dev/null"


def with_guard(result: PrepareResult, driver: str, grant_id: str) -> PrepareResult:
    """The source is what the pod's event will show."""
    source = f"{_HARMLESS}/the-driver-{driver}-was-away-from-NRI-when-this-container-was-created"
    guard = Mount(source, f"{_DIRECTORY}/{driver}/{grant_id}", ("bind", "ro"), "bind")
    return replace(result, edits=replace(result.edits, mounts=(*result.edits.mounts, guard)))


def is_guard(mount: Mount) -> bool:
    """Whether it is any driver's guard, before or after the plugin has replaced it."""
    return mount.container_path.startswith(f"{_DIRECTORY}/") and f"{mount.host_path}/".startswith(f"{_HARMLESS}/")


def has_guard(held: PreparedDevice, driver: str) -> bool:
    """Not so if it is for admin access, or was prepared by a version of the driver without NRI."""
    return held.grant.id in guards(held.result.edits.mounts, driver)


def guards(mounts: Iterable[Mount], driver: str) -> dict[str, Mount]:
    """By the id of its grant, what replaces each of the driver's guards among a container's mounts."""
    directory = f"{_DIRECTORY}/{driver}/"
    return {
        each.container_path.removeprefix(directory): replace(each, host_path=_HARMLESS)
        for each in mounts
        if each.container_path.startswith(directory) and is_guard(each)
    }
