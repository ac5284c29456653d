"""Builds Ascend fault reports for tests, as the ConfigMaps that MindCluster writes, with valid CheckCodes."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kubedevice.faults.reports import decode, marshal
from kubedevice.faults.sources import (
    AGGREGATE_LABEL,
    CLUSTERD_NAMESPACE,
    DEVICE_NAMESPACE,
    PER_NODE_LABEL,
    TOPOLOGY,
    Part,
    device_check_code,
    node_check_code,
)

_Json = dict[str, Any]
_LEFT_IN_USE = ("NotHandleFault", "SubHealthFault")
_NODE_STATUS = {"PreSeparateFault": "PreSeparate", "SeparateFault": "UnHealthy"}
_SWITCH_STATUS = {
    "SubHealthFault": "SubHealthy",
    "PreSeparate": "PreSeparate",
    "RestartRequest": "UnHealthy",
    "Separate": "UnHealthy",
}


def _config_map(namespace: str, name: str, label: str, data: Mapping[str, str]) -> _Json:
    metadata = {"name": name, "namespace": namespace, "labels": {label: "true"} if label else {}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": dict(data)}


def device_report(
    node: str,
    faults: Mapping[int, str] | None = None,
    *,
    cards: int = 8,
    network_unhealthy: Collection[int] = (),
    recovering: Collection[int] = (),
    in_use: Collection[int] = (),
    switch: str = "",
    super_pod_id: int = -2,
    family: str = "Ascend910",
    update_time: int | None = None,
) -> _Json:
    """`faults` has a level, such as `SeparateNPU`, by card, and `switch` that of the server's bus switch."""
    faults, now = faults or {}, int(time.time()) if update_time is None else update_time
    unhealthy = [card for card, level in faults.items() if level not in _LEFT_IN_USE]

    def listed(ids: Collection[int]) -> str:
        return ",".join(f"{family}-{each}" for each in sorted(ids))

    def entry(card: int, type: str, level: str, code: str) -> _Json:
        levels = dict.fromkeys(("large_model_fault_level", "fault_level", "fault_handling"), level)
        times = {code: {"fault_time": now * 1000, "fault_level": level}}
        return {
            "fault_type": type,
            "npu_name": f"{family}-{card}",
            **levels,
            "fault_code": code,
            "fault_time_and_level_map": times,
        }

    entries = [entry(card, "CardUnhealthy", level, "80E18402") for card, level in faults.items()]
    entries += (entry(card, "CardNetworkUnhealthy", "PreSeparateNPU", "81078603") for card in network_unhealthy)
    lists = {
        "": listed(set(range(cards)) - {*unhealthy, *in_use}),
        "-Fault": marshal(entries),
        "-NetworkUnhealthy": listed(network_unhealthy),
        "-Recovering": listed(recovering),
        "-Unhealthy": listed(unhealthy),
    }
    info = {"DeviceList": {f"huawei.com/{family}{suffix}": text for suffix, text in lists.items()}, "UpdateTime": now}
    bus = {
        "FaultCode": None,
        "FaultLevel": switch,
        "UpdateTime": now,
        "NodeStatus": _SWITCH_STATUS.get(switch, "Healthy"),
    }
    outer = {"DeviceInfo": info, "SuperPodID": super_pod_id, "ServerIndex": -2, "CheckCode": device_check_code(info)}
    data = {"DeviceInfoCfg": marshal(outer), "SwitchInfoCfg": marshal(bus), "ManuallySeparateNPU": ""}
    return _config_map(DEVICE_NAMESPACE, Part.DEVICE.prefix + node, PER_NODE_LABEL, data)


def node_report(node: str, level: str = "SeparateFault") -> _Json:
    """A fault of the server itself. It ends when the ConfigMap is deleted."""
    part = {"DeviceType": "CPU", "DeviceId": 0, "FaultCode": ["2C000031"], "FaultLevel": level}
    info = {"FaultDevList": [part], "NodeStatus": _NODE_STATUS.get(level, "Healthy")}
    data = {"NodeInfo": marshal({"NodeInfo": info, "CheckCode": node_check_code(info)})}
    return _config_map(CLUSTERD_NAMESPACE, Part.NODE.prefix + node, PER_NODE_LABEL, data)


def clusterd_reports(reports: Sequence[Mapping[str, Any]], shard: int = 0) -> list[_Json]:
    """The device, switch and node aggregates that relay reports from the two functions above."""
    records: dict[Part, _Json] = {part: {} for part in Part}
    for report in reports:
        name, data = report["metadata"]["name"], report["data"]
        if "NodeInfo" in data:
            records[Part.NODE][name] = decode(data["NodeInfo"], name)["NodeInfo"]
            continue
        outer = decode(data["DeviceInfoCfg"], name)
        records[Part.DEVICE][name] = outer["DeviceInfo"] | {"SuperPodID": outer["SuperPodID"]}
        records[Part.SWITCH][name.replace(Part.DEVICE.prefix, Part.SWITCH.prefix, 1)] = decode(
            data["SwitchInfoCfg"], name
        )
    names = {part: f"cluster-info-{part}-{'cm' if part is Part.NODE else shard}" for part in Part}
    return [
        _config_map(CLUSTERD_NAMESPACE, name, AGGREGATE_LABEL, {name: marshal(records[part]) if records[part] else ""})
        for part, name in names.items()
    ]


def tor_topology(switches: Sequence[Sequence[str]]) -> _Json:
    """Each switch with the addresses of its servers."""
    listed = [
        {"tor_id": tor, "server": [{"server_ip": ip, "npu_count": 8, "slice_id": at} for at, ip in enumerate(servers)]}
        for tor, servers in enumerate(switches)
    ]
    info = {"version": "1.0", "tor_count": max(map(len, switches), default=0), "server_list": listed}
    return _config_map(*TOPOLOGY, "", {"tor_info": marshal(info)})
