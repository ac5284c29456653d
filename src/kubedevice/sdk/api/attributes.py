"""A driver's attributes in the form of the API, for slices and for device metadata. Each raises ValueError."""

from kubedevice.model.semver import Version
from kubedevice.model.slices import Attribute
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import a_type
from kubedevice.sdk.api.validation import entries, list_of, text

_MAX_ATTRIBUTES = 32
_NUMA_NODE = "resource.kubernetes.io/numaNode"


def published_attributes(device: Device) -> dict[str, Attribute]:
    """With the standard attribute for a NUMA node, which holds only one and gives way to the driver's own."""
    attributes, nodes = typed_attributes(device.attributes), list_of(device.numa_nodes, int, "numa_nodes")
    for node in nodes:
        if isinstance(node, bool) or not 0 <= node < 2**63:
            raise ValueError(f"numa_nodes must hold numbers from 0 up, not {node}; leave it empty if none is known")
    if len(set(nodes)) != 1 or len(attributes) + len(entries(device.capacity, "capacity")) >= _MAX_ATTRIBUTES:
        return attributes
    return {_NUMA_NODE: Attribute(int_value=int(nodes[0]))} | attributes


def typed_attributes(given: object) -> dict[str, Attribute]:
    return {name: _attribute(value, name) for name, value in entries(given, "attributes")}


def _attribute(value: object, name: str) -> Attribute:
    match value:
        case bool():
            return Attribute(bool_value=value)
        case int():
            return Attribute(int_value=int(value))
        case str():
            return Attribute(string=text(value, f"attributes[{name}]"))
        case Version():
            return Attribute(version=str(value))
    raise ValueError(f"attributes[{name}] must be str, int, bool or Version, not {a_type(value)}")
