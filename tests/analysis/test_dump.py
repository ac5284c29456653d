import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import yaml

import kubedevice
from kubedevice.analysis import inputs
from kubedevice.analysis.dump import dump_items
from kubedevice.analysis.listing import Listing
from kubedevice.manifests import large_list
from kubedevice.model.codec import decode
from kubedevice.model.core import Pod
from kubedevice.model.kinds import find_kind
from kubedevice.simulation.admission.pod_security import violations
from tests.simulation.pod_security_cases import CASES
from tests.support.dumps import dump
from tests.support.manifests import device_class, gpus, manifest, node, pod, resource_slice, running, template, wish
from tests.support.stored_cluster import ASKED, HIDDEN_TEXT, workload

SAMPLE = Path(__file__).with_name("dump-v1.json")
"""From Kubernetes 1.34.3. Later releases must still read it, so never write it again."""


def dumped(*objects, salt="salt"):
    typed = [decode(find_kind(each["apiVersion"], each["kind"]).type, each) for each in objects]
    return list(dump_items(Listing("default", objects=typed), salt))[1:]


def test_the_first_version_still_opens():
    found = kubedevice.plan(SAMPLE, ASKED)
    assert found.warnings == ()
    assert {each.name.partition("-7")[0]: each.node or each.verdict for each in found.pods} == {
        "stuck": "does-not-fit",
        "apart": "b",
        "reader": "b",
        "first": "b",
        "second": "does-not-fit",
        "no-claim": "does-not-fit",
        "urgent": "a",
        "web": "does-not-fit",
    }


def test_neither_the_order_of_the_files_nor_their_format_matters():
    edits = [node("b", room={"cpu": "200"}), pod("p")]
    expected = kubedevice.plan(SAMPLE, edits)
    assert (expected.pods[0].name, expected.pods[0].node, expected.warnings) == ("stuck", "b", ())
    assert kubedevice.plan(edits, SAMPLE) == expected
    assert kubedevice.plan(yaml.safe_dump_all([edits[0], json.loads(SAMPLE.read_text()), edits[1]])) == expected


@pytest.mark.parametrize(("namespace", "expected"), [(None, "team"), ("default", "default")])
def test_its_namespace_stands_for_the_contexts(namespace, expected):
    assert kubedevice.plan(pod("p"), SAMPLE, namespace=namespace).pods[-1].namespace == expected


@pytest.mark.parametrize(("namespace", "expected"), [(None, "team"), ("default", "default")])
def test_a_large_one_is_read_once(tmp_path, monkeypatch, namespace, expected):
    (path := tmp_path / "dump.json").write_text(json.dumps(dump(node(), namespace="team")))
    monkeypatch.setattr(large_list, "PIECE_BYTES", 100)
    monkeypatch.setattr(inputs, "read_manifests", read := Mock(wraps=inputs.read_manifests))
    assert kubedevice.plan(pod("p"), path, namespace=namespace).pods[-1].namespace == expected
    assert read.call_count == 1


def test_the_clusters_workloads_get_no_new_pods():
    assert kubedevice.plan(dump(node(), workload("ReplicaSet"))).pods == ()


def test_a_cluster_without_nodes_gets_none_assumed():
    assert kubedevice.plan(dump(), pod("p")).pods[0].verdict == "does-not-fit"


def test_a_kind_that_an_older_release_did_not_read_is_not_taken_for_empty():
    older = dump(node())
    older["items"][0]["listed"].remove({"resource": "limitranges"})
    [found] = kubedevice.plan(older, pod("p")).pods
    assert (found.verdict, found.message) == ("undecided", "the dump lacks limitranges in the namespace default")


def test_nothing_private_is_left():
    owner = workload("StatefulSet")
    template, told = owner["spec"]["template"], [{"type": "Ready", "message": HIDDEN_TEXT}]
    meta = template["metadata"] | {"managedFields": [{"manager": HIDDEN_TEXT}]}
    stored = manifest("Pod", "p", meta, spec=template["spec"], status={"conditions": told, "message": HIDDEN_TEXT})
    events = [
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": reason}, "involvedObject": {"kind": "Pod"}}
        | {"reason": reason, "message": HIDDEN_TEXT}
        for reason in ("Unhealthy", "Started")
    ]
    items = dumped(owner | {"status": {"conditions": told}}, stored, *events)
    assert [each["metadata"]["name"] for each in items] == ["web", "p", "Started"]
    assert HIDDEN_TEXT not in json.dumps(items)
    assert "PASSWORD" not in json.dumps(items)


def test_a_digest_follows_the_environment_and_the_salt():
    def digest(value, salt):
        stored = running("p", containers=[{"name": "main", "env": [{"name": "A", "value": value}]}])
        [variable] = dumped(stored, salt=salt)[0]["spec"]["containers"][0]["env"]
        return variable["value"]

    assert digest("1", "a") == digest("1", "a")
    assert len({digest("1", "a"), digest("2", "a"), digest("1", "b")}) == 3


@pytest.mark.parametrize(
    ("sources", "error"),
    [
        ([dump(apiVersion="kubedevice.io/v2")], "upgrade kubedevice"),
        ([dump(), dump()], "one cluster at a time"),
        ([dump()["items"][0]], "first item of a List"),
        ([dump(listed="all")], "listed: expected a list"),
        ([dump(namespace="A/b")], "namespace: Invalid value"),
    ],
)
def test_a_damaged_dump_is_bad_input(sources, error):
    with pytest.raises(kubedevice.InputError, match=error):
        kubedevice.plan(*sources)


def test_a_service_account_is_only_its_name():
    [_, item] = dump_items(Listing("default", service_accounts=[("team", "trainer")]), "salt")
    assert item == {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "trainer", "namespace": "team"}}


@pytest.mark.parametrize("name", CASES)
def test_pod_security_finds_the_same_in_a_dumped_pod(name):
    [item] = dumped(CASES[name].pod)
    assert violations(decode(Pod, item), "restricted") == violations(decode(Pod, CASES[name].pod), "restricted")


def test_the_slices_of_a_deleted_node_take_no_pod():
    stale = resource_slice(gpus(2), "gone")
    stale["metadata"]["resourceVersion"] = "3"
    wanting = [template("t", wish()), pod("p", templates=["t"], tolerations=[{"operator": "Exists"}])]
    plan = kubedevice.plan(dump(node(), device_class(), stale), wanting)
    assert (plan.pods[0].verdict, plan.warnings) == (
        "does-not-fit",
        ("the cluster has no Node gone, though slices or pods name it",),
    )
