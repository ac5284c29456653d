"""Seeded `config_type`s with configs that nearly fit them, for holding the printed policy against the driver."""

import enum
import random
import re
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct

from kubedevice import Quantity
from kubedevice.deploy.config_policy import config_policy_objects
from kubedevice.sdk.state.config import ConfigError, camel, parse_config


class Colour(enum.Enum):
    RED = "red"
    QUOTED = 'it\'s "é" \\ \n 😀'


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Rights(enum.IntFlag):
    READ = 1
    WRITE = 2


class Lenient(enum.Enum):
    ON = "on"

    @classmethod
    def _missing_(cls, value):
        return cls.ON if value == "ON" else None


class Pair(NamedTuple):
    low: int
    high: int = 0


T = TypeVar("T")


@dataclass
class Tree(Generic[T]):
    value: T | UnsetType = UNSET
    children: "list[Tree[T]]" = field(default_factory=list)
    derived: int = field(init=False, default=0)


class Renamed(Struct, rename={"one": "a.b-c", "two": "some_key", "three": "someKey"}):
    one: int
    two: str = ""
    three: bool = False


class Row(Struct, array_like=True):
    one: int


def limited(kind, **limits):
    return Annotated[kind, Meta(**limits)]


# Each with values that it takes, and then with some that it only just refuses.
NUMBERS = [
    (int, [0, -7, 2**63, -(2**70)], [1.5]),
    (float, [0, 1.5, -1e300, 2**64], ["1.5"]),
    (int | float, [1, 1.0, 2.5], [True]),
    (limited(int, ge=576, le=9000), [576, 9000], [575, 9001, 2**64]),
    (limited(int, gt=-1, lt=2**63 - 1, multiple_of=2), [0, 2**63 - 2], [-2, 3]),
    (limited(float, gt=0, le=1), [1, 1e-300, 0.5], [0, 1.0000001, -1]),
    (limited(int, le=3) | limited(float, ge=2), [-1, 3, 4.0, 2.5], [1.5]),
    (Literal[1, 2], [1, 2], [3, True, "1"]),
    (Level, [1, 2], [0, "LOW"]),
    (Rights, [1, 3], ["READ"]),
]
STRINGS = [
    (str, ["", "x", "😀"], [1]),
    (limited(str, min_length=1, max_length=2), ["a", "😀é"], ["", "abc"]),
    (limited(str, pattern="^[a-z]{1,3}$"), ["a", "abc\n"], ["", "abcd", "a\nb", "A"]),
    (limited(str, pattern=r"\A\d+(\.\d+)?\Z"), ["1", "1.5", "٣"], ["1\n", "1.", "x"]),
    (limited(str, pattern=r"(?i)^eth\s\w'$"), ["ETH x'", "eth\x1cé'"], ["eth x", "eth -'"]),
    (limited(str, pattern=r"^(?!lo)(.)\1"), ["aa", "bbc"], [""]),
    (Literal["fast", "safe"], ["fast", "safe"], ["Fast", ""]),
    (Colour, [each.value for each in Colour], ["RED"]),
    (Lenient, ["on", "ON"], [1]),
    (datetime, ["2026-01-01T00:00:00Z"], [1]),
    (bytes, ["YQ=="], [[]]),
]
ALONE = [
    (Quantity, ["80Gi", " 500m\xa0", 4, 1.5, "1e3", "Ki", "+.5"], ["10GB", "", "1 k", True]),
    (Any, [None, 1, [{"a": None}]], []),
    (Decimal, ["1.5", 1, 1.5], [[]]),
    (Literal["auto", 0, None], ["auto", 0, None], [False, 1]),
    (limited(frozenset[int], min_length=1, max_length=2), [[1], [1, 2]], [[], ["1"]]),
    (Tree[int], [{}, {"value": None, "derived": 1}, {"children": [{"value": 1}]}], [{"value": ""}, {"children": [1]}]),
    (Renamed, [{"a.b-c": 1, "some_key": "", "someKey": True}], [{"one": 1}, {"a.b-c": 1, "someKey": ""}]),
    (Row, [[1]], [{"one": 1}]),
    (make_dataclass("Empty", []), [{}], [{"kind": "a"}]),
    (dict[int, str], [{}], [{"1": "a"}]),
    (dict, [{"a": None}], [[]]),
    (object, [1, None, {}], []),
    (Quantity | None, [None, "1"], ["one"]),
    (NewType("Port", limited(int, ge=1)), [1], [0]),
    (Literal["a"] | str, ["a", "b"], [1]),
    (Literal[1] | float, [1, 2.5], ["1"]),
    (Literal[True], [True], [False, 1]),
    (Pair, [[1], [1, 2]], [1]),
    (TypedDict("Typed", {"some_key": int}), [{"someKey": 1}, {"some_key": 1}], [{}, {"someKey": 1, "other": 1}]),
]
_BOOL = (bool, [True, False], [0, "true"])
_STRAYS = [None, True, 0, 1.0, 1.5, "", "x", [], [None], {}, {"x": None}]
_NAMES = ["mtu", "vlan_id", "kind", "api_version", "namespace", "next_hop_2", "size", "a_B", "true", "größe"]


class Types:
    """Each method returns a type, and a function that makes a value for it with a mistake at the given odds."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def scalar(self, rows):
        kind, good, bad = self.random.choice(rows)
        return kind, lambda odds: self.random.choice(bad if bad and self.random.random() < odds else good)

    def any(self, depth):
        choose = self.random.choice
        makers = [lambda: self.scalar(NUMBERS), lambda: self.scalar(STRINGS), lambda: self.scalar([_BOOL])]
        if depth:
            makers += [lambda: self.list(depth - 1)]
            makers += [lambda: choose([self.dict, self.record, self.record, self.tagged])(depth - 1)]
        if self.random.random() < 0.15:
            members = [self.scalar(ALONE)]
        elif depth and self.random.random() < 0.1:  # in a union with a constraint, it crashes msgspec 0.23
            members = [self.tuple(depth - 1)]
        else:
            members = [each() for each in self.random.sample(makers, choose([1, 1, 1, 2, 3]))]
            members += [(None, lambda odds: None)] * (self.random.random() < 0.3)
        kind = members[0][0]
        for each, _ in members[1:]:
            kind |= each
        if self.random.random() < 0.1:
            kind = limited(kind, description="Described.")
        return kind, lambda odds: choose(_STRAYS) if self.random.random() < odds / 2 else choose(members)[1](odds)

    def list(self, depth):
        item, make = self.any(depth)
        kind = self.random.choice([list[item], tuple[item, ...], limited(list[item], min_length=1, max_length=2)])
        sizes = lambda odds: [0, 3] if self.random.random() < odds else [1, 2]  # noqa: E731
        return kind, lambda odds: [make(odds) for _ in range(self.random.choice(sizes(odds)))]

    def tuple(self, depth):
        (first, one), (second, other) = self.any(depth), self.any(0)
        return tuple[first, second], lambda odds: [one(odds), other(odds)][: 2 - (self.random.random() < odds)]

    def dict(self, depth):
        (key, make_key), (item, make) = self.scalar(STRINGS[:4] + STRINGS[6:8]), self.any(depth)
        kind = self.random.choice([dict[key, item], limited(dict[key, item], max_length=1)])
        return kind, lambda odds: {str(make_key(odds)): make(odds) for _ in range(self.random.randrange(3))}

    def _fields(self, depth):
        names = self.random.sample(_NAMES, self.random.randrange(1, 5))
        fields = [(name, *self.any(depth), self.random.random() < 0.3) for name in names]

        def make(odds):
            chance, value = self.random.random, {}
            for name, _, make_item, is_required in fields:
                if chance() > (odds if is_required else 0.3):
                    for key in self.random.sample([name, camel(name)], 1 + (chance() < odds)):
                        value[key] = None if not is_required and chance() < 0.1 else make_item(odds)
            return value | ({self.random.choice(["Mtu", "kind", "a\nb"]): 1} if chance() < odds else {})

        return [(name, kind, is_required) for name, kind, _, is_required in fields], make

    def record(self, depth):
        fields, make = self._fields(depth)
        declared = [(name, kind, field() if needed else field(default=None)) for name, kind, needed in fields]
        return make_dataclass("Config", declared, kw_only=True), make

    def tagged(self, depth):
        def member(tag):
            fields, make = self._fields(depth)
            declared = [(name, kind) if needed else (name, kind, None) for name, kind, needed in fields]
            return defstruct(tag, declared, kw_only=True, tag=True), tag, make

        members = [member(tag) for tag in ["One", "Two"][: self.random.randrange(1, 3)]]

        def make(odds):
            _, tag, make_fields = self.random.choice(members)
            wrong = self.random.choice([{}, {"type": "Three"}, {"type": None}])
            return make_fields(odds) | (wrong if self.random.random() < odds else {"type": tag})

        return members[0][0] | members[-1][0], make


class Case(NamedTuple):
    driver: str
    kind: type
    objects: list
    warnings: list
    configs: list

    def refusal(self, config):
        try:
            parse_config(config, self.kind)
        except ConfigError as error:
            return str(error)
        return ""

    def check(self, config, denial):
        """The policy takes whatever the driver does, and refuses the rest unless it has a known reason."""
        refusal = self.refusal(config)
        assert refusal or not denial, (config, denial)
        # A warning names the field by its path, whose first part is a key of the config.
        is_excused = any(re.search(rf" of (each key of )?{camel(key)}\b", "".join(self.warnings)) for key in config)
        assert denial or not refusal or is_excused or _has_whole_double(config), (config, refusal)


def _has_whole_double(value):
    """The server cannot tell those from whole numbers, or the driver may get them as such."""
    if isinstance(value, dict | list):
        return any(map(_has_whole_double, value.values() if isinstance(value, dict) else value))
    return value.is_integer() if isinstance(value, float) else isinstance(value, int) and abs(value) >= 2**63


def of_every_row():
    """One type with a field for each row of the tables, and a config for each value."""
    rows, driver, warnings = [*NUMBERS, *STRINGS, *ALONE], "rows.example.com", []
    kind = make_dataclass("Config", [(f"f{index}", row[0], field(default=None)) for index, row in enumerate(rows)])
    configs = [{f"f{index}": each} for index, (_, good, bad) in enumerate(rows) for each in (*good, *bad)]
    return Case(driver, kind, config_policy_objects(driver, kind, {}, warnings.append), warnings, configs)


def generated(seed, count):
    types, driver, warnings = Types(seed), f"seed-{seed}.example.com", []
    kind, make = types.record(2)
    header = [{}, {}, {"apiVersion": "example.com/v1"}, {"kind": "Config"}]
    configs = [types.random.choice(header) | make(types.random.choice([0, 0.05, 0.2])) for _ in range(count)]
    return Case(driver, kind, config_policy_objects(driver, kind, {}, warnings.append), warnings, configs)
