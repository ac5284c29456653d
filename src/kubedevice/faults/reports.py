"""Decodes the reports of MindCluster 6.0 and later into typed values. Decoding raises ReportError.

Go programs write them, so JSON is read and written here as Go's encoding/json does it.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
from msgspec import Struct

from kubedevice.faults.card_names import Card, card_of, cards_in, names_in, unknown_among, whole_cards_in

T = TypeVar("T")

_TYPE_NAMES = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}
_ESCAPES = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}


class ReportError(ValueError):
    """The report cannot be used, and changes nothing."""


def decode(text: str | msgspec.Raw, what: str, target: Any = Any) -> Any:
    """Parses JSON. `what` names it in the error."""
    try:
        return msgspec.json.decode(text, type=target)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ReportError(f"{what} is not valid: {error}") from None


def expect(value: object, kind: type[T], what: str) -> T:
    """The value, if it has that type. Null is the type's zero value."""
    if value is None:
        return kind()
    if type(value) is not kind:
        raise ReportError(f"{what} must be {_TYPE_NAMES[kind]}")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ReportError(f"{what} is out of range")
    return value


class Fields:
    """An object whose field names match in any case. Those that are missing are zero, and unknown ones are ignored."""

    def __init__(self, value: object, what: str) -> None:
        self._fields: dict[str, Any] = {key.lower(): each for key, each in expect(value, dict, what).items()}

    def raw(self, name: str) -> Any:
        return self._fields.get(name.lower())

    def get(self, name: str, kind: type[T]) -> T:
        return expect(self.raw(name), kind, name)

    def texts(self, name: str) -> tuple[str, ...]:
        return tuple(expect(each, str, f"an item of {name}") for each in self.get(name, list))

    def objects(self, name: str) -> "list[Fields]":
        return [Fields(each, f"an item of {name}") for each in self.get(name, list)]


def marshal(value: object) -> str:
    """Encodes a value as Go would, byte for byte. Keys stay in the order given."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).translate(_ESCAPES)


def digest(text: str | bytes) -> str:
    """The SHA-256 of the text, in hex."""
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()


_SUFFIXES = ("Unhealthy", "NetworkUnhealthy", "Recovering", "Fault")
# Most times are in milliseconds, and some in seconds. No time in seconds is this large before the year 5000.
_MILLISECONDS_FROM = 10**11


def _split_key(key: str) -> tuple[str, str]:
    """The resource, and the suffix that says what is listed."""
    resource, _, suffix = key.rpartition("-")
    return (resource, suffix) if suffix in _SUFFIXES else (key, "")


def _resources_among(listed: Mapping[str, str]) -> set[str]:
    """One key may extend another as `Ascend310P-VPro` does `Ascend310P`, or be a list of a kind that we do not know."""
    stems = {_split_key(key)[0] for key in listed}
    return {
        stem
        for stem in stems
        if stem.rpartition("-")[0] not in stems
        or any(f"{stem}-{suffix}" in listed for suffix in _SUFFIXES)
        or any(stem.endswith(f"/{card.family}") for card in cards_in(names_in(listed[stem])))
    }


class Alarm(Struct, frozen=True, gc=False):
    """One fault code, with its level and time where the report has them."""

    code: str
    level: str = ""
    raised: float = 0
    """In Unix seconds, or zero."""


def _alarms(codes: Iterable[str], by_code: Mapping[str, object]) -> tuple[Alarm, ...]:
    known = {code: Fields(each, "a fault's time and level") for code, each in by_code.items()}
    found = []
    for code in dict.fromkeys(filter(None, [*codes, *known])):
        time = known[code].get("fault_time", int) if code in known else 0
        level = known[code].get("fault_level", str) if code in known else ""
        found.append(
            Alarm(
                code, level, time / 1000 if _MILLISECONDS_FROM <= time < 10**15 else max(0, time) % _MILLISECONDS_FROM
            )
        )
    return tuple(found)


class FaultEntry(Struct, frozen=True, gc=False):
    """One entry of the list of faults in a node's device info."""

    type: str
    name: str
    card: Card | None
    """None if the name does not tell."""
    level: str
    alarms: tuple[Alarm, ...]

    @classmethod
    def read(cls, fields: Fields) -> Self:
        levels = (fields.get(name, str) for name in ("fault_handling", "fault_level", "large_model_fault_level"))
        codes = (each.strip() for each in fields.get("fault_code", str).split(","))
        name = fields.get("npu_name", str).strip()
        return cls(
            fields.get("fault_type", str),
            name,
            card_of(name),
            next(filter(None, levels), ""),
            _alarms(codes, fields.get("fault_time_and_level_map", dict)),
        )


class DeviceInfo(Struct, frozen=True, gc=False):
    """The device plugin's report on a node's cards."""

    update_time: int = 0
    resources: tuple[str, ...] = ()
    """Such as `huawei.com/Ascend910`. A node with cards of several families has several."""
    lists: frozenset[str] = frozenset()
    """The suffixes of those that it has, such as `Unhealthy`. One that is left out says nothing."""
    free: frozenset[Card] | None = None
    """Healthy and unallocated, so no inventory. None from a writer that no longer lists them."""
    unhealthy: frozenset[Card] = frozenset()
    network_unhealthy: frozenset[Card] = frozenset()
    recovering: frozenset[Card] = frozenset()
    separated: frozenset[Card] = frozenset()
    """By an operator's hand."""
    entries: tuple[FaultEntry, ...] = ()
    super_pod_id: int = 0
    server_index: int = 0
    rack_id: int | None = None
    unknown_names: frozenset[str] = frozenset()
    """Those, in any field, that do not tell which card is meant."""
    unknown_closed: frozenset[str] = frozenset()
    """Those of them that are listed as unhealthy, recovering or separated."""

    @classmethod
    def read(cls, inner: Fields, outer: Fields, separated: str = "") -> Self:
        """Keys are told apart by their suffix alone, since sites rename the prefixes."""
        lists: dict[str, list[str]] = {}
        entries: list[FaultEntry] = []
        listed = {key: expect(value, str, key) for key, value in inner.get("DeviceList", dict).items()}
        resources = _resources_among(listed)
        for key, text in listed.items():
            resource, suffix = _split_key(key)
            if resource not in resources:
                continue
            names = lists.setdefault(suffix, [])
            if suffix != "Fault":
                names += names_in(text)
            elif text:
                entries += [FaultEntry.read(Fields(each, "a fault")) for each in expect(decode(text, key), list, key)]
        closed = unknown_among(chain(names_in(separated), *(lists.get(suffix, ()) for suffix in _SUFFIXES)))
        return cls(
            update_time=inner.get("UpdateTime", int),
            resources=tuple(sorted(resources)),
            lists=frozenset(lists),
            free=whole_cards_in(lists[""]) if "" in lists else None,
            unhealthy=cards_in(lists.get("Unhealthy", ())),
            network_unhealthy=cards_in(lists.get("NetworkUnhealthy", ())),
            recovering=cards_in(lists.get("Recovering", ())),
            separated=cards_in(names_in(separated)),
            entries=tuple(entries),
            unknown_names=closed.union(
                unknown_among(lists.get("", ())), (each.name for each in entries if each.name and not each.card)
            ),
            unknown_closed=closed,
            super_pod_id=outer.get("SuperPodID", int),
            server_index=outer.get("ServerIndex", int),
            rack_id=None if outer.raw("RackID") is None else outer.get("RackID", int),
        )

    @property
    def cards(self) -> frozenset[Card]:
        """Those that it names. A healthy card that is in use is not among them."""
        named = (entry.card for entry in self.entries if entry.card)
        return self.unhealthy.union(self.free or (), self.network_unhealthy, self.recovering, self.separated, named)


class SwitchInfo(Struct, frozen=True, gc=False):
    """The report on the bus switch inside a server, which is not the rack's switch."""

    update_time: int = 0
    level: str = ""
    status: str = ""
    alarms: tuple[Alarm, ...] = ()

    @classmethod
    def read(cls, fields: Fields) -> Self:
        by_port = _alarms((), fields.get("FaultTimeAndLevelMap", dict))
        alarms = [Alarm(each.code.rsplit("_", 2)[0], each.level, each.raised) for each in by_port]
        for text in fields.texts("FaultCode"):
            event = (
                Fields(decode(text, "an item of FaultCode"), "an item of FaultCode") if text.startswith("{") else None
            )
            code = event.get("AssembledFaultCode", str) if event else text
            if code and all(each.code != code for each in alarms):
                alarms += _alarms((), {code: {"fault_time": event.get("AlarmRaisedTime", int) if event else 0}})
        return cls(
            fields.get("UpdateTime", int), fields.get("FaultLevel", str), fields.get("NodeStatus", str), tuple(alarms)
        )


class PartFault(Struct, frozen=True, gc=False):
    """One entry of the list of faults in a node info."""

    type: str
    """A part of the server, such as `CPU`."""
    id: int
    level: str
    codes: tuple[str, ...]


class NodeInfo(Struct, frozen=True, gc=False):
    """The report on the parts of a server other than its cards."""

    update_time: int = 0
    """Zero from a writer that does not say."""
    status: str = ""
    parts: tuple[PartFault, ...] = ()

    @classmethod
    def read(cls, fields: Fields, update_time: int = 0) -> Self:
        parts = (
            PartFault(
                each.get("DeviceType", str),
                each.get("DeviceId", int),
                each.get("FaultLevel", str),
                each.texts("FaultCode"),
            )
            for each in fields.objects("FaultDevList")
        )
        return cls(update_time or fields.get("UpdateTime", int), fields.get("NodeStatus", str), tuple(parts))


class Place(NamedTuple):
    """Where a server is in the network."""

    tor_id: int
    slice_id: int
    """The server's position under its switch."""


class Topology(Struct, frozen=True):
    """The top-of-rack switches, and the servers under each. It has no health data."""

    servers_per_switch: int = 0
    is_single_layer: bool = False
    places: Mapping[str, Place] = {}
    """By a server's address, which is its Node's first InternalIP."""

    @classmethod
    def read(cls, data: Mapping[str, str]) -> Self:
        if "tor_info" not in data:
            raise ReportError("it has no key tor_info")
        fields = Fields(decode(data["tor_info"], "tor_info"), "tor_info")
        places = {
            server.get("server_ip", str): Place(switch.get("tor_id", int), server.get("slice_id", int))
            for switch in fields.objects("server_list")
            for server in switch.objects("server")
        }
        return cls(fields.get("tor_count", int), data.get("tor_level", "").strip() == "single_layer", places)
