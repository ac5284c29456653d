from dataclasses import dataclass, field
from typing import Literal

import msgspec
import pytest

from kubedevice import Device, Driver, Grant, Quantity
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.state.grants import check_config_type, configured, configured_if_possible
from tests.support.drivers import Recorder
from tests.support.node import on_a_node


@dataclass(frozen=True)
class Route:
    next_hop: str
    metric: int = 0


@dataclass(frozen=True)
class Config:
    vlan_id: int = 1
    mode: Literal["fast", "safe"] = "safe"
    rate: Quantity | None = None
    routes: list[Route] = field(default_factory=list)
    by_name: dict[str, Route | None] = field(default_factory=dict)

    def __post_init__(self):
        if self.vlan_id < 0:
            raise ValueError("vlanId cannot be negative")
        if self.vlan_id == 0:
            raise KeyError("slip")


class Left(msgspec.Struct, tag_field="kind", tag="Left"):
    x: int = 0


class Right(msgspec.Struct, tag_field="kind", tag="Right"):
    y: int = 0


@dataclass
class Either:
    side: Left | Right


def driver(kind=Config):
    return type("Typed", (Driver,), {"name": "d.example.com", "config_type": kind})()


def grant(*configs):
    return Grant(id="id", device=Device("a"), request="main", config=configs[-1] if configs else {}, configs=configs)


@pytest.mark.parametrize(
    ("kind", "configs", "expected"),
    [
        (None, [{"any": 1}], {"any": 1}),
        (Config, [], Config()),
        (Config, [{"vlanId": 5}, {"mode": "fast"}], Config(mode="fast")),
        (Config, [{"apiVersion": "d/v1", "kind": "Config", "vlan_id": 5, "mode": None}], Config(5)),
        (Config, [{"rate": "1Gi"}], Config(rate=Quantity.parse("1Gi"))),
        (Config, [{"routes": [{"nextHop": "x"}]}], Config(routes=[Route("x")])),
        (Config, [{"byName": {"a_b": {"nextHop": "x"}}}], Config(by_name={"a_b": Route("x")})),
        (Either, [{"side": {"kind": "Right", "y": 2}}], Either(Right(2))),
    ],
)
def test_the_last_config_becomes_the_declared_type(kind, configs, expected):
    assert configured(driver(kind), grant(*configs)).config == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"vlanID": 5}, 'unknown key "vlanID"; did you mean "vlanId"?'),
        ({"mounts": []}, 'unknown key "mounts"'),
        ({"routes": [{"nextHop": "x", "kind": 1}]}, 'routes[0]: unknown key "kind"; the keys are nextHop, metric'),
        ({"byName": {"a": {"zzz": 1}}}, 'byName[a]: unknown key "zzz"'),
        ({"vlanId": "5"}, "vlanId: Expected `int`, got `str`"),
        ({"vlanId": True}, "vlanId: Expected `int`, got `bool`"),
        ({"routes": [{"nextHop": 1}]}, "routes[0].nextHop: Expected `str`, got `int`"),
        ({"routes": [{}]}, "routes[0]: Object missing required field `nextHop`"),
        ({"mode": "slow"}, 'mode: "slow" is not one of "fast", "safe"'),
        ({"rate": "much"}, "rate: "),
        ({"vlanId": 1, "vlan_id": 2}, '"vlan_id" is given in two spellings'),
        ({"vlanId": -1}, "vlanId cannot be negative"),
        ({"vlanId": 0}, "KeyError: 'slip'"),
    ],
)
def test_a_mistake_is_named_even_in_a_config_that_is_overridden(config, message):
    with pytest.raises(DriverError) as raised:
        configured(driver(), grant(config, {}))
    assert str(raised.value).startswith(f"invalid Config for d.example.com in the request main: {message}")


def test_a_config_that_no_longer_fits_does_not_stop_undoing():
    assert configured_if_possible(driver(), grant({"dropped": 1})).config == Config()


@pytest.mark.parametrize("kind", [int, object, Config()])
def test_a_type_without_fields_is_refused(kind):
    with pytest.raises(DriverError, match=r"the config_type of d\.example\.com"):
        check_config_type(driver(kind))


@on_a_node
async def test_the_driver_gets_its_type_also_from_the_checkpoint_and_never_a_bad_config(node):
    def claim(name, vlan):
        return node.claim(name, "a", config=[{"opaque": {"driver": Recorder.name, "parameters": {"vlanId": vlan}}}])

    recorder = Recorder()
    recorder.config_type = Config
    async with node.running(recorder) as kubelet:
        assert "vlanId: Expected `int`" in (await kubelet.prepare(claim("bad", "7"))).error
        await kubelet.prepare(good := claim("good", 7))
        await kubelet.unprepare(good)
    assert [each.config for each in recorder.grants] == [Config(7)] * 2
