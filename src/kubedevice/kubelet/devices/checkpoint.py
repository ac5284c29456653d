"""The device plugins' answers on disk: a real kubelet's file and shape, with a format number for its checksum."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from kubedevice.wire.device_plugin import Allocated, allocated_from_bytes, allocated_to_bytes

log = logging.getLogger(__name__)

FILE_NAME = "kubelet_internal_checkpoint"
_NO_NUMA_NODE = -1


class Assignment(NamedTuple):
    """What one container has of one resource."""

    ids: dict[str, tuple[int, ...]]
    """With the NUMA nodes of each."""
    answer: Allocated


Assignments = dict[str, dict[str, dict[str, Assignment]]]
"""By pod uid, container and resource."""


class _Entry(msgspec.Struct, rename="pascal"):
    pod_uid: str = msgspec.field(name="PodUID")
    container_name: str
    resource_name: str
    ids: dict[int, list[str]] = msgspec.field(name="DeviceIDs")
    alloc_resp: bytes


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry]
    registered_devices: dict[str, list[str]]


class _File(msgspec.Struct, rename="pascal"):
    """A release must read what earlier ones wrote."""

    format: Literal[1]
    data: _Data


def encode_assignments(assignments: Assignments, healthy: Mapping[str, Iterable[str]]) -> bytes:
    entries = [
        _Entry(pod_uid, container, resource, _by_numa_node(each.ids), allocated_to_bytes(each.answer))
        for pod_uid, containers in assignments.items()
        for container, resources in containers.items()
        for resource, each in resources.items()
    ]
    return msgspec.json.encode(_File(1, _Data(entries, {name: [*ids] for name, ids in healthy.items()})))


def read_assignments(path: Path) -> tuple[Assignments, set[str]]:
    """With the names of the resources. As on a real node, a damaged file is only logged."""
    assignments: Assignments = {}
    try:
        data = msgspec.json.decode(path.read_bytes(), type=_File).data
        for each in data.pod_device_entries:
            resources = assignments.setdefault(each.pod_uid, {}).setdefault(each.container_name, {})
            resources[each.resource_name] = Assignment(_by_id(each.ids), allocated_from_bytes(each.alloc_resp))
    except FileNotFoundError:
        return {}, set()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        log.warning("cannot read %s, so the devices of running pods count as free: %s", path, error)
        return {}, set()
    return assignments, {*data.registered_devices, *(each.resource_name for each in data.pod_device_entries)}


def _by_numa_node(ids: Mapping[str, tuple[int, ...]]) -> dict[int, list[str]]:
    grouped: dict[int, list[str]] = {}
    for device_id, nodes in ids.items():
        for node in nodes or (_NO_NUMA_NODE,):
            grouped.setdefault(node, []).append(device_id)
    return grouped


def _by_id(grouped: Mapping[int, list[str]]) -> dict[str, tuple[int, ...]]:
    ids: dict[str, tuple[int, ...]] = {}
    for node, members in grouped.items():
        for each in members:
            ids[each] = ids.get(each, ()) + (() if node == _NO_NUMA_NODE else (node,))
    return ids
