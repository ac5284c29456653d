"""The ConfigMaps that carry reports, and what each says of which node.

A node's own ConfigMap has a CheckCode: the SHA-256 of the report as Go encodes it. It finds accidents, not forgeries.
"""

import enum
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from kubedevice.faults.reports import (
    DeviceInfo,
    Fields,
    NodeInfo,
    ReportError,
    SwitchInfo,
    decode,
    digest,
    expect,
    marshal,
)
from kubedevice.model import names
from kubedevice.model.core import ConfigMap
from kubedevice.model.meta import ObjectMeta


class CheckCodeError(ReportError):
    """The report is well formed, but not what its writer wrote."""


def device_check_code(device_info: object) -> str:
    """The CheckCode of a device info."""
    fields = Fields(device_info, "DeviceInfo")
    listed = None
    if fields.raw("DeviceList") is not None:
        listed = {key: expect(each, str, key) for key, each in sorted(fields.get("DeviceList", dict).items())}
    return digest(marshal({"DeviceList": listed, "UpdateTime": fields.get("UpdateTime", int)}))


def node_check_code(node_info: object) -> str:
    """The CheckCode of a node info."""
    fields = Fields(node_info, "NodeInfo")
    parts = [
        None
        if each is None
        else {
            "DeviceType": (part := Fields(each, "an item of FaultDevList")).get("DeviceType", str),
            "DeviceId": part.get("DeviceId", int),
            "FaultCode": None if part.raw("FaultCode") is None else part.texts("FaultCode"),
            "FaultLevel": part.get("FaultLevel", str),
        }
        for each in fields.get("FaultDevList", list)
    ]
    listed = None if fields.raw("FaultDevList") is None else parts
    return digest(marshal({"FaultDevList": listed, "NodeStatus": fields.get("NodeStatus", str)}))


def verify(text: str, inner: str, check_code: Callable[[object], str]) -> None:
    """Raises ReportError unless the CheckCode matches.

    A digest of the inner object's very text passes too, for a writer that has more fields.
    """
    outer = Fields(decode(text, inner), inner)
    claimed, computed = outer.get("CheckCode", str), check_code(outer.raw(inner))
    if claimed != computed:
        as_written = Fields(decode(text, inner, dict[str, msgspec.Raw]), inner).raw(inner)
        if as_written is None or claimed != digest(bytes(as_written)):
            raise CheckCodeError(
                f"its CheckCode does not match: it is {claimed[:12] or 'missing'}, and the content's is {computed[:12]}"
            )


PER_NODE_LABEL = "mx-consumer-cim"
AGGREGATE_LABEL = "mx-consumer-volcano"
DEVICE_NAMESPACE, CLUSTERD_NAMESPACE = "kube-system", "mindx-dl"
TOPOLOGY = ("kube-system", "basic-tor-node-cm")

Report = DeviceInfo | SwitchInfo | NodeInfo


class Part(enum.StrEnum):
    """Which of a node's three reports is meant."""

    DEVICE = "device"
    SWITCH = "switch"
    NODE = "node"

    @property
    def prefix(self) -> str:
        return f"mindx-dl-{self}info-"


class Source(NamedTuple):
    """Which report a ConfigMap carries, and for which node."""

    part: Part
    node: str
    """Empty for one of ClusterD's aggregates."""


_AGGREGATE = re.compile(r"cluster-info-(device|switch|node)-(?:[0-9]+|cm)")


def watched(clusterd: bool) -> tuple[str, str]:
    """The namespace and the label selector with which to list reports."""
    return (CLUSTERD_NAMESPACE, f"{AGGREGATE_LABEL}=true") if clusterd else ("", f"{PER_NODE_LABEL}=true")


def source_of(config_map: ConfigMap) -> Source | None:
    """What the ConfigMap carries, or None if it is no report. The namespace counts: others may be open to anybody."""
    namespace, name = config_map.key
    if namespace == CLUSTERD_NAMESPACE and (found := _AGGREGATE.fullmatch(name)):
        return Source(Part(found[1]), "")
    for part, home in ((Part.DEVICE, DEVICE_NAMESPACE), (Part.NODE, CLUSTERD_NAMESPACE)):
        if (
            namespace == home
            and name.startswith(part.prefix)
            and not names.dns_subdomain(name.removeprefix(part.prefix))
        ):
            return Source(part, name.removeprefix(part.prefix))
    return None


def home_of(name: str) -> str:
    """The namespace in which a ConfigMap of this name is a report or the topology, or nothing."""
    candidates = (ConfigMap(ObjectMeta(name, namespace=each)) for each in (DEVICE_NAMESPACE, CLUSTERD_NAMESPACE))
    return next((each.namespace for each in candidates if source_of(each) or each.key == TOPOLOGY), "")


def naming_rule(key: str) -> str:
    """How a ConfigMap with this key must be named to be a report. Empty for a key that no report has."""
    if _AGGREGATE.fullmatch(key):
        return f"an aggregate must be named as its key, {key}"
    part = {"DeviceInfoCfg": Part.DEVICE, "NodeInfo": Part.NODE}.get(key)
    return f"{part} info must be named {part.prefix}NODE" if part else ""


def last_written(config_map: ConfigMap) -> float | None:
    """When a node's own report was last written, by the server's clock, since a node's may be off.

    It is None for an aggregate, which is rewritten whatever nodes do.
    """
    source = source_of(config_map)
    latest = max((str(each.get("time") or "") for each in config_map.metadata.managed_fields), default="")
    return datetime.fromisoformat(latest).timestamp() if source and source.node and latest else None


def _value(config_map: ConfigMap, key: str) -> str:
    if key not in config_map.data:
        raise ReportError(f"it has no key {key}")
    return config_map.data[key]


def _envelope(config_map: ConfigMap, key: str, inner: str) -> tuple[Fields, Fields]:
    outer = Fields(decode(_value(config_map, key), key), key)
    if outer.raw(inner) is None:
        raise ReportError(f"{key} has no {inner}")
    return Fields(outer.raw(inner), inner), outer


def read_per_node(config_map: ConfigMap, part: Part, check: bool) -> dict[Part, Report]:
    """Decodes the reports in a node's own ConfigMap. Raises ReportError."""
    data = config_map.data
    if part is Part.NODE:
        inner, _ = _envelope(config_map, "NodeInfo", "NodeInfo")
        if check:
            verify(data["NodeInfo"], "NodeInfo", node_check_code)
        time = 0
        with suppress(ValueError, OverflowError):  # earlier writers put other things there
            time = int(datetime.fromisoformat(data.get("updateTime", "")).timestamp())
        return {part: NodeInfo.read(inner, time)}
    inner, outer = _envelope(config_map, "DeviceInfoCfg", "DeviceInfo")
    if check:
        verify(data["DeviceInfoCfg"], "DeviceInfo", device_check_code)
    found: dict[Part, Report] = {part: DeviceInfo.read(inner, outer, data.get("ManuallySeparateNPU", ""))}
    if data.get("SwitchInfoCfg"):
        found[Part.SWITCH] = SwitchInfo.read(Fields(decode(data["SwitchInfoCfg"], "SwitchInfoCfg"), "SwitchInfoCfg"))
    return found


def records_of(config_map: ConfigMap, part: Part) -> tuple[dict[str, msgspec.Raw], list[str]]:
    """An aggregate's records by node, and its keys that name no node. Raises ReportError.

    The records are still text: most have not changed.
    """
    text = _value(config_map, config_map.name)
    given = decode(text, config_map.name, dict[str, msgspec.Raw] | None) if text.strip() else None
    records, strays = {}, []
    for key, record in (given or {}).items():
        if key.startswith(part.prefix) and not names.dns_subdomain(node := key.removeprefix(part.prefix)):
            records[node] = record
        else:
            strays.append(key)
    return records, strays


def read_record(part: Part, record: msgspec.Raw) -> Report:
    """Decodes one node's record in an aggregate. Raises ReportError."""
    fields = Fields(decode(record, "the record"), "the record")
    if part is Part.DEVICE:
        return DeviceInfo.read(fields, fields)
    return SwitchInfo.read(fields) if part is Part.SWITCH else NodeInfo.read(fields)
