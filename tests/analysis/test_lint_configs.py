"""`lint --driver`."""

import json

import pytest
import yaml

from tests.support.command import EXAMPLES, call
from tests.support.manifests import claim, device_class, selectors, template, wish

NIC, FAKE, NVIDIA = "nic.example.com", "gpu.example.com", "gpu.nvidia.com"
DRIVERS = ("--driver", EXAMPLES / "nic.py", "--driver", "fake", "--driver", "nvidia")
CARD = """
from dataclasses import dataclass
from kubedevice import Controller, Driver

print("loading")

@dataclass
class Queues:
    queue_count: int = 1
    label: str = ""

    def __post_init__(self):
        if self.queue_count % 2:
            raise ValueError("queue_count must be even")

class Card(BASE):
    name = "card.example.com"
    config_type = Queues

    def __init__(self, domain="", device=""):
        self.name = domain or self.name
        if device:
            open(device)

    def discover(self): ...
    def prepare(self, grant): ...
"""


def config(parameters, driver=NIC, **more):
    return {"opaque": {"driver": driver, "parameters": parameters}, **more}


def sharing(driver, strategy, kind="GpuConfig", **more):
    version = {FAKE: "gpu.resource.example.com/v1alpha1", NVIDIA: "resource.nvidia.com/v1beta1"}[driver]
    return config({"apiVersion": version, "kind": kind, "sharing": {"strategy": strategy}}, driver, **more)


def having(*configs):
    return claim("c", wish(), wish(), config=list(configs))


def of_1_30(kind, **fields):
    return {"apiVersion": "resource.k8s.io/v1alpha2", "kind": kind, "metadata": {"name": "p"}, **fields}


@pytest.fixture
def lint(tmp_path, monkeypatch, capsys):
    """Gives each finding and warning of `config` as the text of its line, and its message."""
    monkeypatch.chdir(tmp_path)

    def lint(obj, *flags, path="in.yaml", code="config"):
        (tmp_path / "in.yaml").write_text(text := yaml.safe_dump(obj))
        done = call(capsys, "lint", path, "-o", "json", *(flags or DRIVERS))
        assert done.returncode < 2, done.stderr
        report, lines = json.loads(done.stdout), text.splitlines()
        remarks = (each for each in (*report["findings"], *report["warnings"]) if each["code"] == code)
        return [(lines[each["line"] - 1].strip(" -"), each["message"]) for each in remarks]

    return lint


BAD = {"mtu": 70000}
ANY_DEVICE = {"namedResources": {"selector": "true"}}
ALLOCATED = {"allocation": {"devices": {"config": [config(BAD, source="FromClass"), config(BAD, source="FromClaim")]}}}
CASES = {
    "a good config": (having(config({"interface_name": "a", "mtu": None, "kind": "Port"})), []),
    "another driver's": (having(config(BAD, "other.example.com")), []),
    "a claim": (having(config({"interfaceName": "a", **BAD})), ["mtu: 70000"]),
    "a template": (template("t", wish(), config=[config({"mut": 1})]), ["mut: 1"]),
    "a class": (device_class(config=[config({}), config({"interface_name": "A"})]), ["interface_name: A"]),
    "an older version": (
        claim("c", config=[config(BAD)]) | {"apiVersion": "resource.k8s.io/v1beta1"},
        ["mtu: 70000"],
    ),
    "an item of a list": ({"apiVersion": "v1", "kind": "List", "items": [having(config(BAD))]}, ["mtu: 70000"]),
    "an otherwise invalid claim": (claim("c", wish(-1), config=[config(BAD)]), ["mtu: 70000"]),
    "a claim's copy of its class's": (claim("c", wish(), status=ALLOCATED), ["mtu: 70000"]),
    "each config, overridden or not": (having(config(BAD), config({"mtu": 1}), config({})), ["mtu: 70000", "mtu: 1"]),
    "a claim's parameters in 1.30": (
        of_1_30(
            "ResourceClaimParameters",
            driverRequests=[
                {"driverName": NIC, "vendorParameters": BAD, "requests": [ANY_DEVICE | {"vendorParameters": {"a": 1}}]}
            ],
        ),
        ["a: 1", "mtu: 70000"],
    ),
    "a class's parameters in 1.30": (
        of_1_30("ResourceClassParameters", vendorParameters=[{"driverName": NIC, "parameters": BAD}]),
        ["mtu: 70000"],
    ),
    "one that is invalid by its size": (having(config({"a" * 20_000: 1})), []),
    "a misspelled driver": (having(config({}, "nic.exmaple.com")), ["driver: nic.exmaple.com"]),
    "fake": (having(sharing(FAKE, "Slicing")), ["strategy: Slicing"]),
    "fake, overridden": (having(sharing(FAKE, "Slicing"), sharing(FAKE, "TimeSlicing")), []),
    "fake, overridden for one request": (
        having(sharing(FAKE, "Slicing"), sharing(FAKE, "TimeSlicing", requests=["r0"])),
        ["strategy: Slicing"],
    ),
    "fake, malformed though overridden": (having(sharing(FAKE, 1), sharing(FAKE, "TimeSlicing")), ["strategy: 1"]),
    "nvidia": (having(sharing(NVIDIA, "MPS")), ["strategy: MPS"]),
    "nvidia, overridden": (having(sharing(NVIDIA, "MPS"), sharing(NVIDIA, "TimeSlicing")), []),
    "nvidia, overridden for another kind of device": (
        having(sharing(NVIDIA, "MPS"), sharing(NVIDIA, "TimeSlicing", "MigDeviceConfig")),
        ["strategy: MPS"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_mistake_is_found_at_its_line(lint, name):
    obj, lines = CASES[name]
    assert [line for line, _ in lint(obj)] == lines


def test_the_message_has_the_field_and_the_drivers_own_words(lint):
    [(_, message)] = lint(having(config(BAD)))
    assert message == (
        'ResourceClaim "c": spec.devices.config[0].opaque.parameters.mtu: '
        "nic.example.com would refuse it: Expected `int` <= 9000"
    )


CARDS = "card.example.com"
LABELLED = config({"label": "a"}, CARDS)
OF_CARDS = selectors(f"device.driver == '{CARDS}' && true")


def wanting(name, **more):
    return claim("c", wish(deviceClassName=name), wish(deviceClassName=name), **more)


@pytest.mark.parametrize(
    ("objects", "requests"),
    [
        ([wanting(CARDS)], [0, 1]),
        ([wanting(CARDS, config=[config({})])], [0, 1]),
        ([wanting(CARDS, config=[LABELLED])], []),
        ([wanting(CARDS, config=[LABELLED | {"requests": ["r0"]}])], [1]),
        ([wanting(CARDS), device_class(CARDS, selectors=OF_CARDS, config=[LABELLED])], []),
        ([wanting("own"), device_class("own", selectors=OF_CARDS)], [0, 1]),
        ([wanting("other"), device_class("other")], []),
        ([wanting("unknown")], []),
    ],
)
def test_a_request_needs_a_config_if_a_field_is_required(lint, tmp_path, objects, requests):
    required = CARD.replace('queue_count: int = 1\n    label: str = ""', "label: str\n    queue_count: int = 2")
    (tmp_path / "card.py").write_text(required.replace("BASE", "Driver"))
    found = lint({"apiVersion": "v1", "kind": "List", "items": objects}, "--driver=card.py")
    assert [message for _, message in found] == [
        f'ResourceClaim "c": spec.devices.requests[{each}]: {CARDS} would refuse it, since neither it nor its '
        "DeviceClass has a config: Object missing required field `label`"
        for each in requests
    ]


def test_a_placeholder_in_a_directory_is_unrendered(lint):
    obj = having(config({"mtu": "${MTU}"}))
    assert (len(lint(obj)), len(lint(obj, path=".")), len(lint(obj, path=".", code="unrendered"))) == (1, 0, 1)


@pytest.mark.parametrize(
    ("base", "flags", "driver"),
    [
        ("Driver", [], "card.example.com"),
        ("Driver", ["--changed"], "card.example.com"),
        ("Controller", [], "card.example.com"),
        ("Driver", ["--driver-option=domain=b.example.com", "--driver=fake"], "b.example.com"),
        ("Driver", ["--driver-option=device=absent"], "card.example.com"),
    ],
)
def test_post_init_runs_without_the_hardware(lint, tmp_path, base, flags, driver):
    (tmp_path / "card.py").write_text(CARD.replace("BASE", base))
    found = lint(having(config({"label": "a", "queueCount": 3}, driver)), "--driver=card.py", *flags)
    assert [(line, message.rpartition(": ")[2]) for line, message in found] == [
        ("queueCount: 3", "queue_count must be even")
    ]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--driver", EXAMPLES / "nic.py"], 0, ""),
        (["--driver", EXAMPLES / "dice.py"], 0, "has no config_type, so its configs are not checked"),
        (["--driver-option=a=1"], 2, "needs a --driver"),
        ([*DRIVERS, "--driver-option=crads=1"], 2, "has no option 'crads'"),
        ([*DRIVERS, "--driver-option=cards=many"], 2, "needs a whole number"),
        (["--driver=absent.py"], 2, "no such driver file"),
    ],
)
def test_flags(capsys, flags, status, message):
    done = call(capsys, "lint", EXAMPLES / "nic-pods.yaml", "--ignore=feature-gate", *flags)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
