"""Converts between devices and 1.30's named resources, and writes a driver's classes as 1.30 can have them.

The attributes of a named resource are sorted by type and have no domain.
"""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from kubedevice.model import names
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.slices import Attribute, Capacity, PoolReference, ResourceSlice, SliceDevice, SliceSpec

log = logging.getLogger(__name__)

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|_+")


@lru_cache(maxsize=4096)
def attribute_name(name: str) -> str:
    """An attribute's name in 1.30, which takes only DNS names.

    `driverVersion` is `driver-version`, and `example.com/bus` is `bus.example.com`.
    """
    domain, _, identifier = name.rpartition("/")
    return f"{_WORD_START.sub('-', identifier).strip('-')}.{domain}".removesuffix(".").lower()


def named_entries(device: SliceDevice) -> dict[str, Attribute | Capacity]:
    """The device's attributes and capacities by their names in 1.30. Of two with the same name, the first wins."""
    entries: dict[str, Attribute | Capacity] = {}
    published: list[tuple[str, Attribute | Capacity]] = [*device.attributes.items(), *device.capacity.items()]
    for name, entry in published:
        entries.setdefault(attribute_name(name), entry)
    return entries


def instance_of(device: SliceDevice) -> v1alpha2.Instance:
    """The device as a named resource. Attributes whose names 1.30 would refuse are left out."""
    entries = named_entries(device).items()
    attributes = (_named_attribute(name, entry) for name, entry in entries if not names.dns_subdomain(name))
    return v1alpha2.Instance(device.name, tuple(attributes))


def _named_attribute(name: str, entry: Attribute | Capacity) -> v1alpha2.Attribute:
    if isinstance(entry, Capacity):
        return v1alpha2.Attribute(name, quantity=entry.value)
    return v1alpha2.Attribute(
        name, bool_value=entry.bool_value, int_value=entry.int_value, string=entry.string, version=entry.version
    )


def device_of(instance: v1alpha2.Instance) -> SliceDevice:
    """The named resource as a device. Its quantities become capacities."""
    attributes = {
        each.name: Attribute(
            each.int_value,
            each.bool_value,
            each.string,
            each.version,
            ints=each.int_slice.ints if each.int_slice else None,
            strings=each.string_slice.strings if each.string_slice else None,
        )
        for each in instance.attributes
        if each.quantity is None
    }
    capacity = {each.name: Capacity(each.quantity) for each in instance.attributes if each.quantity is not None}
    return SliceDevice(instance.name, attributes, capacity)


def modern_slices(slices: Iterable[v1alpha2.ResourceSlice]) -> list[ResourceSlice]:
    """Converts slices of 1.30. A driver's slices on a node are one pool, and those without a node are left out."""
    local = [each for each in slices if each.node_name]
    counts = Counter((each.driver_name, each.node_name) for each in local)
    return [_modern_slice(each, counts[each.driver_name, each.node_name]) for each in local]


def _modern_slice(source: v1alpha2.ResourceSlice, count: int) -> ResourceSlice:
    devices = tuple(map(device_of, source.named_resources.instances if source.named_resources else ()))
    pool = PoolReference(source.node_name, 0, count)
    return ResourceSlice(source.metadata, SliceSpec(source.driver_name, pool, source.node_name, devices=devices))


_TEXT = r"""["']([^"'\\]*)["']"""
_DRIVER = re.compile(rf"device\.driver\s*==\s*{_TEXT}")
_ATTRIBUTE = re.compile(rf"device\.attributes\[{_TEXT}\]\.(\w+)\s*==\s*{_TEXT}")


def resource_class(metadata: ObjectMeta, expression: str, namespace: str) -> list[Object]:
    """The ResourceClass for a DeviceClass's selector, after any parameters that it needs in `namespace`.

    It gives nothing unless the selector names a driver, and then at most compares string attributes with constants.
    """
    first, *rest = (part.strip() for part in expression.split("&&"))
    pin, comparisons = _DRIVER.fullmatch(first), [found for each in rest if (found := _ATTRIBUTE.fullmatch(each))]
    if not pin or len(comparisons) < len(rest):
        log.warning("the class %s is left out: its selector has no equivalent in Kubernetes 1.30", metadata.name)
        return []
    driver = pin[1]
    if not comparisons:
        return [v1alpha2.ResourceClass(metadata, driver, structured_parameters=True)]
    selector = v1alpha2.InstanceSelector(" && ".join(_condition(driver, *each.groups()) for each in comparisons))
    own = ObjectMeta(metadata.name, namespace=namespace, labels=metadata.labels)
    reference = v1alpha2.ClassParametersReference(RESOURCE_GROUP, "ResourceClassParameters", own.name, namespace)
    return [
        v1alpha2.ResourceClassParameters(own, filters=(v1alpha2.Filter(driver, selector),)),
        v1alpha2.ResourceClass(metadata, driver, reference, structured_parameters=True),
    ]


def _condition(driver: str, domain: str, identifier: str, value: str) -> str:
    name = attribute_name(identifier if domain == driver else f"{domain}/{identifier}")
    return f"attributes.string[{json.dumps(name)}] == {json.dumps(value)}"
