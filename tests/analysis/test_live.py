"""Against the embedded API server. It has no RBAC, so refusals are added in the client; tests/real has real ones."""

import asyncio
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

import kubedevice
from kubedevice.analysis import live
from kubedevice.analysis.dump import dump_items
from kubedevice.analysis.live import read_cluster
from kubedevice.deploy.config_policy import config_policy_objects
from kubedevice.deploy.pods import labels_for
from kubedevice.deploy.rbac import admission_objects, resource_rule
from kubedevice.kube import Client, Forbidden
from kubedevice.model.claims import ClaimStatus, ResourceClaim
from tests.support.api import running_api
from tests.support.manifests import (
    claim,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)

OTHER = {"namespace": "other"}
HERE = {"namespace": "default"}
CLUSTER = [
    manifest("Namespace", "other"),
    node(),
    device_class(),
    resource_slice(gpus(2)),
    resource_slice(gpus(8), "deleted-node"),
    holding("theirs", "gpu-0", meta=OTHER, reserved_for=["x"]),
    running("x", claims=["theirs"], meta=OTHER),
    claim("big", wish(2), meta=HERE),
    pod("stuck", ["big"], meta=HERE),
]


def ask(tmp_path, *sources, **options):
    async def scenario():
        async with running_api() as (server, _):
            for each in CLUSTER:
                server.restore(each)
            server.write_kubeconfig(path := tmp_path / "kubeconfig")
            return await asyncio.to_thread(kubedevice.plan, *sources, live=True, kubeconfig=path, **options)

    return {each.name: each for each in asyncio.run(scenario()).pods}


def hide(monkeypatch, is_hidden):
    allowed = Client.list

    async def restricted(self, kind, namespace=""):
        if is_hidden(kind.__name__, namespace):
            raise Forbidden(403, "Forbidden", "no")
        return await allowed(self, kind, namespace)

    monkeypatch.setattr(Client, "list", restricted)


def test_only_pods_in_trouble_are_reported(tmp_path):
    [(name, found)] = ask(tmp_path, explain=True).items()
    assert (name, found.verdict) == ("stuck", "does-not-fit")
    assert "claim other/theirs (pod x) holds gpu-0" in found.reasons[0].message


def test_a_namespace_narrows_the_report(tmp_path):
    assert ask(tmp_path, namespace="other") == {}


def test_a_new_pod_needs_its_namespace(tmp_path):
    new = pod("new", meta={"namespace": "absent"})
    assert ask(tmp_path, new)["new"].message.endswith('namespaces "absent" not found')
    assert ask(tmp_path, new, manifest("Namespace", "absent"))["new"].fits


def test_a_file_replaces_its_live_namesake(tmp_path):
    assert ask(tmp_path, claim("big", wish(1)))["stuck"].fits


@pytest.mark.parametrize(
    ("hidden", "verdicts"),
    [
        ("Node", ("undecided", "undecided")),
        ("ResourceSlice", ("undecided", "undecided")),
        ("DeviceClass", ("undecided", "undecided")),
        ("ResourceClaim", ("undecided", "does-not-fit")),
        ("Pod", ("undecided", "does-not-fit")),
        ("Namespace", ("fits", "does-not-fit")),
    ],
)
def test_what_is_hidden_is_named_and_never_lets_a_pod_fit(tmp_path, monkeypatch, hidden, verdicts):
    hide(monkeypatch, lambda kind, namespace: kind == hidden and not namespace)
    pods = [claim("big", wish(9)), template("t", wish()), pod("small", templates=["t"])]
    found = ask(tmp_path, pods, explain=True)
    assert (found["small"].verdict, found["stuck"].verdict) == verdicts
    if hidden != "Namespace":
        for each in found.values():
            assert [hidden.lower() in reason.message for reason in each.reasons if reason.code == "permission"] == [
                True
            ]
            assert not any(reason.fixes for reason in each.reasons)


def test_a_pod_that_does_not_start_is_undecided_without_its_events(tmp_path, monkeypatch):
    hide(monkeypatch, lambda kind, _: kind == "Event")
    monkeypatch.setitem(globals(), "CLUSTER", [node(), running("slow", phase="Pending", meta=HERE)])
    found = ask(tmp_path, explain=True)["slow"]
    assert (found.verdict, "events" in found.message) == ("undecided", True)


def test_no_cluster_is_bad_input(tmp_path):
    with pytest.raises(kubedevice.InputError, match="absent"):
        kubedevice.plan(live=True, kubeconfig=tmp_path / "absent")


def test_a_new_pod_needs_its_service_account_unless_those_are_hidden(tmp_path, monkeypatch):
    new = pod("new", serviceAccountName="absent")
    assert ask(tmp_path, new)["new"].message.endswith('serviceaccount "absent" not found')
    hide(monkeypatch, lambda kind, _: kind == "ServiceAccount")
    assert ask(tmp_path, new)["new"].fits


def test_a_pod_that_is_bound_between_two_lists_is_not_stuck(tmp_path, monkeypatch):
    real_list, listed = Client.list, set()

    async def first_without_allocations(self, kind, namespace=""):
        found, is_first = await real_list(self, kind, namespace), kind not in listed
        listed.add(kind)
        return [replace(each, status=ClaimStatus()) for each in found] if kind is ResourceClaim and is_first else found

    monkeypatch.setattr(Client, "list", first_without_allocations)
    assert list(ask(tmp_path, explain=True)) == ["stuck"]


@dataclass
class Port:
    mtu: int = 1500


@pytest.mark.parametrize(("mtu", "verdict"), [(9000, "fits"), ("jumbo", "does-not-fit")])
def test_a_drivers_policy_for_configs_counts_live_and_in_a_dump(tmp_path, monkeypatch, mtu, verdict):
    labels = labels_for("nic.example.com")
    policy, binding = config_policy_objects("nic.example.com", Port, labels, pytest.fail)
    about_pods = {"matchConstraints": {"resourceRules": [resource_rule("", "pods", "CREATE")]}}
    stored = [*CLUSTER, policy, binding, *admission_objects("other", labels, about_pods)]
    monkeypatch.setitem(globals(), "CLUSTER", stored)
    config = [{"opaque": {"driver": "nic.example.com", "parameters": {"mtu": mtu}}}]
    new = [claim("c", wish(), config=config), pod("p", ["c"])]
    listings = []
    monkeypatch.setattr(live, "read_cluster", lambda *x: listings.append(read_cluster(*x)) or listings[0])
    assert ask(tmp_path, new)["p"].verdict == verdict

    dump = {"apiVersion": "v1", "kind": "List", "items": list(dump_items(listings[0], "salt"))}
    only_warns = binding | {"spec": binding["spec"] | {"validationActions": ["Warn"]}}
    for sources, expected in (([dump], verdict), ([only_warns, dump], "fits")):
        assert {each.name: each.verdict for each in kubedevice.plan(*sources, new).pods}["p"] == expected
