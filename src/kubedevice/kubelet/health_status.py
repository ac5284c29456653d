"""The health of a container's devices, as its status shows it."""

from collections.abc import Iterator, Mapping

from kubedevice.kubelet.containers import ClaimUse, claims_used
from kubedevice.kubelet.devices import DeviceManager
from kubedevice.kubelet.health import DriverHealth
from kubedevice.model.core import Container, Pod, ResourceHealth, ResourceStatus
from kubedevice.wire.claim_checkpoint import ClaimState


def health_in(
    pod: Pod, container: Container, claims: Mapping[str, ClaimState], drivers: DriverHealth, devices: DeviceManager
) -> tuple[ResourceStatus, ...]:
    shown: dict[str, dict[str, ResourceHealth]] = {}
    for use in claims_used(pod, container):
        if claim := claims.get(use.claim_name):
            shown.setdefault(use.label, {}).update((each.resource_id, each) for each in _of_claim(use, claim, drivers))
    for resource, assignment in devices.assigned(pod.metadata.uid, container.name).items():
        shown[resource] = {
            each: ResourceHealth(each, devices.plugins.health(resource, each)) for each in assignment.ids
        }
    return tuple(ResourceStatus(name, tuple(each.values())) for name, each in shown.items() if each)


def _of_claim(use: ClaimUse, claim: ClaimState, drivers: DriverHealth) -> Iterator[ResourceHealth]:
    """An API server refuses a status with a repeated ID, so a device whose first CDI ID is taken goes by its name."""
    taken = set()
    for driver, devices in claim.devices.items():
        for device in filter(use.includes, devices):
            has_own_id = device.cdi_ids and device.cdi_ids[0] not in taken
            resource_id = device.cdi_ids[0] if has_own_id else f"{driver}/{device.pool}/{device.device}"
            taken.add(resource_id)
            health = drivers.of(driver, device.pool, device.device)
            yield ResourceHealth(resource_id, health.state.capitalize(), health.message)
