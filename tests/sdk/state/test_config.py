from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from kubedevice.sdk.state.config import ConfigError, parse_config


@dataclass
class Route:
    next_hop: str = ""


@dataclass
class Config:
    next_hop: str = ""
    main_route: Annotated[Route | None, Meta(description="The first to try.")] = None
    tables: dict[Annotated[str, Meta(max_length=4)], dict[str, list[Route]]] = field(default_factory=dict)
    mode: Enum("Mode", {"FAST": "fast", "SAFE": "safe"}) | None = None
    lanes: Literal[1, 2] | None = None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"next_hop": 1, "mainRoute": {"nextHop": "a"}}, "next_hop: Expected `str`, got `int`"),
        ({"mainRoute": {"nextHop": 1}}, "mainRoute.nextHop: Expected `str`, got `int`"),
        ({"mainRoute": {"hop": 1}}, 'mainRoute: unknown key "hop"'),
        ({"tables": {"a": {}, "b": {"c": [], "d": [{}, {"nextHop": 1}]}}}, "tables[b][d][1].nextHop: Expected `str`"),
        ({"tables": {"longer": {}}}, "tables: Expected `str` of length <= 4 for a key"),
        ({"mode": "Fast"}, 'mode: "Fast" is not one of "fast", "safe"'),
        ({"lanes": 3}, "lanes: 3 is not one of 1, 2"),
    ],
)
def test_a_mistake_has_its_path_as_it_is_written(config, message):
    with pytest.raises(ConfigError) as raised:
        parse_config(config, Config)
    assert str(raised.value).startswith(message)


def test_a_described_union_takes_both_spellings():
    assert parse_config({"mainRoute": {"nextHop": "a"}}, Config).main_route == Route("a")


@pytest.mark.parametrize("config", [{"nextHop": "a", "next_hop": None}, {"next_hop": None, "nextHop": "a"}])
def test_null_is_no_second_spelling(config):
    assert parse_config(config, Config).next_hop == "a"
