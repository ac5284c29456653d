"""The printed policy for a driver's configs, on a real API server. Run it on any release from 1.31."""

import json
import os
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from kubedevice.deploy.config_policy import config_policy_objects
from tests.support.command import call
from tests.support.config_types import generated, of_every_row
from tests.support.deployed import manifests
from tests.support.manifests import as_json, claim, pod
from tests.support.raw_api import raw_api
from tests.support.real import EXAMPLES, api_version, kubectl, wait_for

pytestmark = pytest.mark.real

NIC, GOOD, BAD = "nic.example.com", {"interfaceName": "net2", "mtu": 9000}, {"mtu": 70000}
PLURALS = {
    "resourceclaims": "ResourceClaim",
    "resourceclaimtemplates": "ResourceClaimTemplate",
    "deviceclasses": "DeviceClass",
}
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
UNKNOWN = {"unheardOf": 1}


def spec_of(plural, driver, *configs):
    spec = {"config": [{"opaque": {"driver": driver, "parameters": each}} for each in configs]}
    if plural != "deviceclasses":
        spec = {"devices": spec}
    return {"spec": spec} if plural == "resourceclaimtemplates" else spec


class Server:
    def __init__(self, call):
        self.call, self.version = call, api_version()

    def path(self, plural):
        return f"/apis/{self.version}{'/namespaces/default' * (plural != 'deviceclasses')}/{plural}"

    def denial(self, driver, *configs, plural="resourceclaims"):
        body = {"metadata": {"name": "it"}, "spec": spec_of(plural, driver, *configs)}
        return self.answer("POST", f"{self.path(plural)}?dryRun=All", body)

    def patch(self, path, body):
        return self.answer("PATCH", path, body, "application/merge-patch+json")

    def answer(self, *request):
        status, reply = self.call(*request)
        if status < 300:
            return ""
        _, _, denial = reply["message"].partition("denied request: ")
        assert denial.startswith("invalid "), reply["message"]
        return denial

    @contextmanager
    def strictly(self, policies):
        """With `Fail`, so that an expression which does not compile, fails or costs too much shows as a denial."""
        for policy, binding in policies.values():
            strict = policy | {"spec": policy["spec"] | {"failurePolicy": "Fail"}}
            for plural, obj in (
                ("validatingadmissionpolicies", strict),
                ("validatingadmissionpolicybindings", binding),
            ):
                status, reply = self.call("POST", f"{ADMISSION}/{plural}", obj)
                assert status == 201, reply
        for driver in policies:
            wait_for("the policy to take effect", lambda driver=driver: self.denial(driver, UNKNOWN))
        try:
            yield
        finally:
            for policy, _ in policies.values():
                for plural in ("validatingadmissionpolicybindings", "validatingadmissionpolicies"):
                    self.call("DELETE", f"{ADMISSION}/{plural}/{policy['metadata']['name']}")


@pytest.fixture(scope="module")
def server():
    with raw_api() as request:
        yield Server(request)


@pytest.fixture(scope="module")
def nic(server):
    """The example's manifests, applied after an object of each kind with a bad config was stored."""
    for plural, kind in PLURALS.items():
        metadata = {"name": "earlier", "finalizers": ["example.com/hold"]}
        obj = {"apiVersion": server.version, "kind": kind, "metadata": metadata, "spec": spec_of(plural, NIC, BAD)}
        kubectl("create", "-f", "-", stdin=json.dumps(obj))
    release = json.loads(kubectl("version", "-o", "json"))["serverVersion"]["gitVersion"]
    printed = manifests("--driver", EXAMPLES / "nic.py", "--release", release, "--node-selector=nowhere=true")
    kubectl("apply", "--warnings-as-errors", "-f", "-", stdin=printed)
    wait_for("the policy to take effect", lambda: server.denial(NIC, BAD))
    yield
    kubectl("delete", "-f", "-", stdin=printed)


@pytest.mark.parametrize("plural", PLURALS)
@pytest.mark.parametrize(
    ("driver", "configs", "denial"),
    [
        (NIC, [GOOD], ""),
        (NIC, [], ""),
        (NIC, [{"apiVersion": "example.com/v1", "kind": "Port", "interface_name": "a", "mtu": None}], ""),
        ("other.example.com", [BAD], ""),
        (NIC, [BAD], "mtu must be a whole number (at least 576, at most 9000)"),
        (NIC, [BAD, GOOD], "mtu must be"),  # as the driver refuses it
        (NIC, [{"interfaceName": "net1\n"}], "interfaceName must be a string (matching"),
        (NIC, [GOOD, {"MTU": 1500}], 'unknown key "MTU"; the keys are interfaceName, mtu'),
    ],
)
def test_the_server_refuses_a_bad_config_and_takes_a_good_one(server, nic, plural, driver, configs, denial):
    answer = server.denial(driver, *configs, plural=plural).removeprefix(f"invalid PortConfig for {NIC}: ")
    assert answer.startswith(denial) if denial else not answer


@pytest.mark.parametrize("config", [GOOD, BAD])
def test_plan_agrees_live_and_from_a_dump(server, nic, capsys, tmp_path, config):
    new = [claim("new", config=spec_of("deviceclasses", NIC, config)["config"]), pod("p", ["new"])]
    (file := tmp_path / "new.json").write_text(as_json(new))
    (dump := tmp_path / "dump.json").write_text(call(capsys, "dump").stdout)
    for cluster in (["--live"], ["-f", dump]):
        done = call(capsys, "plan", *cluster, "-f", file)
        assert done.returncode < 2, done.stderr
        assert done.stdout.partition("denies it: ")[2].partition("\n")[0] == server.denial(NIC, config)


@pytest.mark.parametrize("plural", PLURALS)
def test_what_was_stored_earlier_can_be_updated_and_deleted(server, nic, plural):
    path = f"{server.path(plural)}/earlier"
    assert not server.patch(path, {"metadata": {"labels": {"a": "b"}}})
    if plural == "resourceclaims":
        assert not server.patch(f"{path}/status", {"status": {"allocation": {"devices": {}}}})
    if plural == "deviceclasses":
        assert not server.patch(path, {"spec": spec_of(plural, NIC, BAD, GOOD)})
        assert "mtu must be" in server.patch(path, {"spec": spec_of(plural, NIC, BAD, {"mtu": 1})})
    assert not server.answer("DELETE", path)
    assert not server.patch(path, {"metadata": {"finalizers": None}})
    assert server.call("GET", path)[0] == 404


def test_the_server_agrees_with_the_driver_on_generated_types(server):
    seeds, denied = range(int(os.environ.get("CONFIG_TYPES", 12))), []
    cases = [of_every_row(), *(generated(seed, 20) for seed in seeds)]
    for batch in (cases[start : start + 7] for start in range(0, len(cases), 7)):  # each request meets every policy
        with server.strictly({each.driver: each.objects for each in batch}):
            for case in batch:
                for config in case.configs:
                    case.check(config, denial := server.denial(case.driver, config))
                    denied.append((bool(case.refusal(config)), bool(denial)))
    print(f"{len(denied)} configs: {sum(x for x, _ in denied)} bad, {sum(x for _, x in denied)} denied")
    assert 0.2 < sum(each for _, each in denied) / len(denied) < 0.8


@dataclass
class Route:
    next_hop: str
    metric: int = 0


@dataclass
class Table:
    static_routes: list[Route]


def test_the_largest_claim_is_within_the_cost_limits(server):
    """It has 32 configs of 10 KiB."""
    full = {"staticRoutes": [{"nextHop": "192.0.2.1", "metric": 100}] * 248}
    assert 10_000 < len(json.dumps(full)) < 10_240
    last = {"staticRoutes": [*full["staticRoutes"][1:], {"nextHop": "", "metric": "1"}]}
    with server.strictly({"big.example.com": config_policy_objects("big.example.com", Table, {}, pytest.fail)}):
        assert not server.denial("big.example.com", *[full] * 32)
        assert "staticRoutes[*].metric must be" in server.denial("big.example.com", *[full] * 31, last)
