"""Adds what the fault reports among the input say: rules for the faulty cards, and devices for nodes that have none."""

from collections.abc import Sequence

from kubedevice.faults.fleet import Fleet
from kubedevice.faults.rules import Policy
from kubedevice.faults.sources import home_of, naming_rule
from kubedevice.manifests.findings import Finding, Origin
from kubedevice.model.codec import DecodeError, decode
from kubedevice.model.core import ConfigMap, Node
from kubedevice.model.meta import Json, Object
from kubedevice.model.releases import DEFAULT_RELEASE
from kubedevice.model.slices import DeviceClass, ResourceSlice


def read_reports(fleet: Fleet, config_maps: Sequence[tuple[Json, Origin]]) -> list[Finding]:
    """In input order, so that several versions of one object tell its story. Returns what was wrong with them."""
    findings: list[Finding] = []
    for raw, origin in config_maps:
        given = raw["metadata"] if isinstance(raw.get("metadata"), dict) else {}
        name = str(given.get("name"))
        if not (home := home_of(name)):
            data = raw["data"] if isinstance(raw.get("data"), dict) else {}
            problems = [f"{name}: {rule}" for key in data if (rule := naming_rule(key))]
        elif (given.get("namespace") or home) != home:
            problems = [f"{name}: it belongs in the namespace {home}, not {given['namespace']}"]
        else:
            try:
                problems = fleet.read(decode(ConfigMap, raw | {"metadata": given | {"namespace": home}}))
            except DecodeError as error:
                problems = [f"{name}: {error}"]
        findings += (Finding(origin, f"a report is ignored: {each}", is_error=False) for each in problems)
    return findings


def objects_from_reports(
    config_maps: Sequence[tuple[Json, Origin]], objects: Sequence[Object]
) -> tuple[list[Object], list[Finding]]:
    fleet = Fleet(Policy(), now=None)
    findings = read_reports(fleet, config_maps)
    slices = [each for each in objects if isinstance(each, ResourceSlice)]
    made, device_class = fleet.devices(slices, {each.name: each for each in objects if isinstance(each, Node)})
    needs_class = made and not any(isinstance(each, DeviceClass) and each.name == device_class.name for each in objects)
    rules = [rule for each in fleet.decisions(slices + made, DEFAULT_RELEASE) for rule in each.rules]
    origins = {str(raw["metadata"].get("name")): at for raw, at in config_maps if isinstance(raw.get("metadata"), dict)}
    findings += (Finding(origins[name], text, is_error=False) for name, text in fleet.remarks)
    return [*([device_class] if needs_class else []), *made, *rules], findings
