"""Structured parameters on Kubernetes 1.30, with a node."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import structured
from tests.support.real import DICE, EXAMPLES, Served, cdi_files, get, inside, kubectl, wait_for, wait_until_running
from tests.support.structured import CASES, INVALID, alpha, devices_in, handles_in, pod, requests

pytestmark = pytest.mark.real
KUBEDEVICE = Path(sys.executable).with_name("kubedevice")


def create(objects, *options):
    kubectl(*options, "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def outcomes(*options):
    """By case, what the cluster has made of its claim."""
    objects, pods = structured.everything()
    create(objects, *options)
    create(pods, *options)

    def settled():
        found = {each["metadata"]["name"]: each for each in get(*options, "pods")["items"]}
        return all(
            found[name]["spec"].get("nodeName") if case.devices else found[name]["status"].get("conditions")
            for name, case in CASES.items()
        )

    wait_for("a word on every pod", settled)
    claims = {each["metadata"]["name"]: each for each in get(*options, "resourceclaims")["items"]}
    kubectl(*options, "delete", "pod", "--force", "immediate", "plain")
    wait_for("a release", lambda: not get(*options, "resourceclaim", "plain")["metadata"].get("finalizers"))
    wait_for("a release", lambda: not get(*options, "resourceclaim", "immediate")["status"].get("reservedFor"))
    released = {f"{name}, released": get(*options, "resourceclaim", name) for name in ("immediate", "plain")}
    return {name: comparable(each) for name, each in ({name: claims[name] for name in CASES} | released).items()}


def comparable(claim):
    status = claim.get("status", {})
    allocation = status.get("allocation", {})
    return {
        "devices": devices_in(claim),
        "handles": handles_in(claim),
        "finalizers": claim["metadata"].get("finalizers"),
        "driver": status.get("driverName"),
        "consumers": [each["name"] for each in status.get("reservedFor", [])],
        **{field: allocation.get(field) for field in ("availableOnNodes", "shareable")},
    }


def test_our_scheduler_allocates_as_the_real_one_does():
    real = outcomes()
    assert {name: real[name]["devices"] for name in CASES} == {name: c.devices for name, c in CASES.items()}
    with subprocess.Popen([KUBEDEVICE, "cluster", "--release=1.30"], stdout=subprocess.PIPE, text=True) as cluster:
        try:
            kubeconfig = cluster.stdout.readline().strip().partition("=")[2]
            assert kubeconfig
            for name, ours in outcomes("--kubeconfig", kubeconfig).items():
                assert ours == real[name], name
        finally:
            cluster.terminate()


def test_we_refuse_the_same_objects_for_the_same_fields():
    listed = {"apiVersion": "v1", "kind": "List", "items": [raw for raw, _ in INVALID]}
    done = subprocess.run(
        ["kubectl", "create", "--dry-run=server", "--validate=false", "-f", "-"],
        input=json.dumps(listed),
        capture_output=True,
        text=True,
    )
    complaints = re.split(r"^(?:\* )?(?=Error from server|The \w+ \"bad\" is invalid)", done.stderr, flags=re.M)[1:]
    assert len(complaints) == len(INVALID), done.stdout + done.stderr
    assert [(field, text) for (_, field), text in zip(INVALID, complaints, strict=True) if field not in text] == []


def test_an_unchanged_driver_takes_a_pod_to_running(tmp_path):
    arguments = "--driver", EXAMPLES / "dice.py"
    printed = subprocess.check_output(
        [KUBEDEVICE, "manifests", *arguments, "--release=1.30", "--image=x", "-o", "json"]
    )
    create([each for each in json.loads(printed)["items"] if each["kind"] == "ResourceClass"])
    served = Served(tmp_path / "driver.log", *arguments)
    try:
        served.start()
        [published] = wait_for("a slice", lambda: get("resourceslices", f"--field-selector=driverName={DICE}")["items"])
        first = published["namedResources"]["instances"][0]
        assert first == {
            "name": "die-0",
            "attributes": [{"name": "sides", "int": 6}, {"name": "rolls", "quantity": "1k"}],
        }
        wish = requests(DICE, 'attributes.int.sides == 6 && attributes.quantity.rolls == quantity("1k")')
        template = alpha("ResourceClaimTemplate", "die", spec={"spec": structured.claim("", DICE, "die")["spec"]})
        create([alpha("ResourceClaimParameters", "die", driverRequests=[wish]), template])
        create([pod("player", resourceClaimTemplateName="die")])
        wait_until_running("player")
        assert inside("player", "test -c /dev/die && echo $DIE") == "die-0"
        kubectl("delete", "pod", "player")
        assert not cdi_files(DICE)
        assert served.stop() == 0
    finally:
        served.process.kill()
        served.process.wait()
        print(served.log.read_text())
