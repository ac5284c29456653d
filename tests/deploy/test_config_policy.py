"""The policy for a driver's configs, as our own CEL evaluates it. tests/real/test_config_policy.py asks the server."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from kubedevice.deploy.config_policy import config_policy_objects
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Origin
from kubedevice.model.claims import ClaimConfig
from kubedevice.model.slices import Opaque
from kubedevice.simulation.admission.claim_policies import denial
from kubedevice.simulation.admission.dynamic import read_controllers
from tests.deploy.printed import Printed
from tests.support.command import EXAMPLES
from tests.support.config_types import generated, of_every_row

DISKS = """
from dataclasses import make_dataclass
from kubedevice import Controller, Driver

class Array(Controller):
    name = "disks.example.com"
    config_type = make_dataclass("Disk", [("size", int)])
    def discover(self): ...

class Disks(Driver):
    name = "disks.example.com"
    def prepare(self, grant): ...
"""


def denial_by(objects, driver, config):
    [policy] = read_controllers((each, Origin(InputFile("-", ""), False, ())) for each in objects)
    return denial(policy, [ClaimConfig(opaque=Opaque(driver, config))])


@pytest.mark.parametrize("seed", [None, *range(12)])
def test_it_agrees_with_the_driver_on_generated_types(seed):
    case = of_every_row() if seed is None else generated(seed, 20)
    for config in case.configs:
        answer = denial_by(case.objects, case.driver, config)
        assert answer is not None
        case.check(config, answer)


@dataclass
class Route:
    next_hop: Annotated[str, Meta(pattern=r"^\d")]
    since: datetime | None = None
    backup: "Route | None" = None

    def __post_init__(self):
        pass


@dataclass
class Table:
    routes_by_zone: dict[str, list[Route]]
    mode: Literal["fast", "safe"] | None = None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "routesByZone is required"),
        ({"routesByZone": {}, "routes_by_zone": {}}, "routesByZone is given in two spellings"),
        ({"routesByZone": {}, "mode": "slow"}, 'mode must be one of "fast", "safe", or null'),
        ({"routesByZone": {"a": {}}}, "routesByZone[*] must be a list"),
        ({"routes_by_zone": {"a": [{"next_hop": "x"}]}}, r"routesByZone[*][*].nextHop must be a string (matching ^\d)"),
        (
            {"routesByZone": {"a": [{"nextHop": "1", "kind": 1}]}},
            'routesByZone[*][*]: unknown key "kind"; the keys are nextHop, since, backup',
        ),
    ],
)
def test_a_message_names_the_field(config, message):
    objects = config_policy_objects("d.example.com", Table, {}, lambda text: None)
    assert denial_by(objects, "d.example.com", config) == f"invalid Table for d.example.com: {message}"


def test_what_is_left_to_the_driver_is_said():
    config_policy_objects("d.example.com", Table, {}, (warnings := []).append)
    assert warnings[0].partition(" cannot check ")[2].partition(". The driver")[0].split("; ") == [
        "Route.__post_init__",
        "the pattern of routesByZone[*][*].nextHop beyond ASCII",
        "the format of routesByZone[*][*].since",
        "the fields of routesByZone[*][*].backup",
    ]


@pytest.mark.parametrize(
    ("driver", "flags", "is_printed", "warning"),
    [
        ("nic.py", [], True, ""),
        ("fpga.py", ["--api=both", "--release=1.31"], True, ""),
        ("dice.py", [], False, ""),
        ("nic.py", ["--api=device-plugin"], False, ""),
        ("nic.py", ["--release=1.30"], False, "no admission policy checks configs on 1.30"),
    ],
)
def test_it_is_printed_for_a_dra_driver_with_a_config_type(driver, flags, is_printed, warning):
    printed = Printed("--driver", EXAMPLES / driver, "--image=ours", *flags)
    kinds = [each["kind"] for each in printed.objects if each["metadata"]["name"].endswith(".config")]
    assert kinds == ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] * is_printed
    assert warning in printed.warnings if warning else not printed.warnings


def test_a_controllers_config_type_counts_too(tmp_path):
    (file := tmp_path / "disks.py").write_text(DISKS)
    objects = [each for each in Printed("--driver", file).objects if each["metadata"]["name"].endswith(".config")]
    assert "size must be a whole number" in denial_by(objects, "disks.example.com", {"size": "big"})
