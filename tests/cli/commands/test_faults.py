import json
from pathlib import Path

import pytest
import yaml

from kubedevice.testing import clusterd_reports, device_report, node_report
from tests.support.command import EXAMPLES
from tests.support.manifests import device, device_class, pod, resource_slice, template, wish

SAMPLES = Path(__file__).parents[4] / "shared/samples/faults"
REPORTS, PODS = EXAMPLES / "npu-reports.yaml", EXAMPLES / "npu-pods.yaml"


@pytest.mark.skipif(not SAMPLES.exists(), reason="the public samples are not here")
@pytest.mark.parametrize(
    ("names", "status", "expected"),
    [
        ("device-healthy tor-topology", 0, ""),
        ("device-card-fault", 0, "b3:fault!"),
        ("device-card-fault device-wrong-checkcode", 1, "b3:fault!"),
        ("device-network-fault", 0, "c5:network"),
        ("device-all-levels", 0, "d2:fault! d3:fault! d4:fault! d5:fault! d5:resetting d6:fault d7:isolated!"),
        ("device-recovery-sequence", 1, ""),
        ("device-npu-keys", 0, "f1:fault!"),
        ("switch-fault node-fault", 0, "g:switch! h:node! i:node"),
        ("clusterd-aggregate", 0, "b3:fault! c5:network g:switch! h:node!"),
        ("upstream-device-faults", 0, "u0:network u4:fault!"),
    ],
)
def test_the_samples_give_what_they_expect(shell, names, status, expected):
    def short(spec):
        where, taint = spec["deviceSelector"], spec["taint"]
        key = taint["key"].removeprefix("kubedevice/") + "!" * (taint["effect"] == "NoExecute")
        return f"{where['pool'][-1]}{where.get('device', '')[-1:]}:{key}"

    done = shell("faults", "show", "--evict", "-o", "json", *(f"-f{SAMPLES / each}.yaml" for each in names.split()))
    assert done.returncode == status
    assert [short(each["spec"]) for each in json.loads(done.stdout)["items"]] == expected.split()


def test_the_table_names_the_pods_and_keeps_text_as_text(shell):
    def holder(name, **annotations):
        return pod(name, meta={"annotations": annotations}, limits={"huawei.com/Ascend910": "1"}, nodeName="a")

    pods = [holder(f"on-{i}", **{"huawei.com/AscendReal": f"Ascend910-{i}"}) for i in (2, 3)] + [holder("unsure")]
    report = device_report("a", {3: "Bad\x1b[2J"}, update_time=1_800_000_000)
    done = shell("faults", "show", "--now", "1800000300", "-f", shell.manifests(report, *pods))
    assert "\x1b" not in done.stdout + done.stderr
    assert done.stdout.splitlines()[1].split()[3:] == [
        "80E18402",
        "5m",
        "kubedevice/fault:NoSchedule",
        "default/on-3,",
        "default/unsure?",
    ]
    assert "no published device" in done.stderr


def test_a_family_with_a_dash_has_its_fault_and_its_pods(shell):
    def holder(name, cards):
        resource = "huawei.com/Ascend310P-VPro"
        return pod(name, meta={"annotations": {resource: cards}}, limits={resource: "1"}, nodeName="a")

    pods = [holder(f"on-{i}", f"Ascend310P-VPro-{i}") for i in (2, 3)] + [holder("odd", "Ascend310P-VPro-1,what")]
    report = device_report("a", {3: "SeparateNPU"}, family="Ascend310P-VPro")
    done = shell("faults", "show", "-f", shell.manifests(report, *pods))
    _, row, summary = done.stdout.splitlines()
    assert (done.returncode, row.split()[1], summary) == (0, "Ascend310P-VPro-3", "1 of 1 node with faults")
    assert row.endswith("default/on-3, default/odd?")


@pytest.mark.parametrize(
    ("objects", "name", "faulty"),
    [
        ([device_report("a", {3: "SeparateNPU"}, family="mine-2", cards=0)], "mine-2-3", 1),
        ([device_report("a", family="mine-2", cards=1)], "mine-2-0", 0),
        (
            [device_report("a", {3: "SeparateNPU"}), resource_slice([device("x")], on="a", driver="npu.huawei.com")],
            "x",
            1,
        ),
    ],
    ids=["faulty", "free", "published"],
)
def test_a_name_that_tells_no_card_is_never_passed_over(shell, objects, name, faulty):
    done = shell("faults", "show", "-f", shell.manifests(*objects))
    assert done.returncode == 1
    assert done.stdout.endswith(f"{faulty} of 1 node with faults; not every card's name was understood\n")
    assert f"cannot tell which card of a is meant by '{name}'" in done.stderr


def test_plan_avoids_a_node_with_a_fault_of_an_unknown_card(shell):
    published = resource_slice([device("npu-0")], on="a", pool="a", driver="npu.huawei.com")
    objects = [
        published,
        device_class("npus", "npu.huawei.com"),
        template("t", wish(of="npus")),
        pod("p", templates=["t"]),
    ]
    assert shell("plan", "-f", shell.manifests(*objects)).returncode == 0
    done = shell("plan", "-f", shell.manifests(*objects, device_report("a", {0: "SeparateNPU"}, family="mine-2")))
    assert done.returncode == 1
    assert "cannot tell which card of a" in done.stderr


@pytest.mark.parametrize(("flags", "warns"), [([], True), (["--evict"], False)])
def test_show_says_when_the_controller_wrote_another_effect(shell, flags, warns):
    written = shell.write("rules.json", shell("faults", "show", "--evict", "-o", "json", "-f", REPORTS).stdout)
    done = shell("faults", "show", *flags, "-f", REPORTS, "-f", written)
    assert done.returncode == 0
    assert ("other effects than these: NoExecute for SeparateNPU (80E18402)" in done.stderr) == warns


@pytest.mark.parametrize("command", ["plan", "run"])
def test_the_examples_rules_are_kept_and_the_faulty_cards_avoided(shell, command):
    placed = {
        name: (each["node"], [int(device["device"][-1]) for device in each["allocations"]["npu"]["devices"]["results"]])
        for name, each in shell.pods(command, "-f", REPORTS, "-f", PODS).items()
    }
    assert placed == {
        "whole-node": ("npu-2", [*range(8)]),
        "ring": ("npu-1", [4, 5, 6, 7]),
        "split": ("npu-3", [0, 4]),
        "solo": ("npu-1", [0]),
    }


@pytest.mark.parametrize(("count", "rivals"), [(8, []), (4, ["first"])])
def test_why_names_the_fault(shell, count, rivals):
    objects = [device_report("a", {3: "SeparateNPU"}), template("npus", wish(count, of="npu.huawei.com"))]
    done = shell(
        "why", "p", "-f", shell.manifests(*objects, *(pod(each, templates=["npus"]) for each in [*rivals, "p"]))
    )
    assert done.returncode == 1
    assert "the fault SeparateNPU (80E18402) on Ascend910-3 of a" in " ".join(done.stdout.split())


@pytest.mark.parametrize("flags", [["--evikt"], ["--listen", ":1"], ["--driver-name", "No Name"]])
def test_a_deployment_is_not_printed_for_flags_that_would_fail(shell, flags):
    done = shell("manifests", "--faults", "--", *flags)
    assert (done.returncode, done.stdout) == (2, "")


def test_a_deployment_that_taints_nodes_tolerates_those_taints(shell):
    *_, deployment = yaml.safe_load_all(shell("manifests", "--faults", "--", "--taint-nodes").stdout)
    tolerated = deployment["spec"]["template"]["spec"]["tolerations"]
    assert tolerated == [{"key": f"kubedevice/{each}", "operator": "Exists"} for each in ("node", "switch")]


def test_a_report_whose_kind_is_misspelled_is_an_error(shell):
    done = shell("faults", "show", "-f", shell.manifests(device_report("a") | {"kind": "configmap"}))
    assert done.returncode == 2
    assert 'did you mean "ConfigMap"' in done.stderr


@pytest.mark.parametrize(("namespace", "status", "rules"), [(None, 0, 1), ("default", 1, 0)])
def test_a_report_in_a_file_may_omit_its_namespace_but_not_name_another(shell, namespace, status, rules):
    report = device_report("a", {3: "SeparateNPU"})
    report["metadata"]["namespace"] = namespace
    done = shell("faults", "show", "-o", "json", "-f", shell.manifests(report))
    assert (done.returncode, len(json.loads(done.stdout)["items"])) == (status, rules)
    assert ("belongs in the namespace kube-system" in done.stderr) == bool(status)


@pytest.mark.parametrize(
    ("report", "name", "rule"),
    [
        (device_report("a"), "mindx-dl-device-info-a", "device info must be named mindx-dl-deviceinfo-NODE"),
        (device_report("a"), "mindx-dl-deviceinfo-a b", "device info must be named mindx-dl-deviceinfo-NODE"),
        (node_report("a"), "copy-mindx-dl-nodeinfo-a", "node info must be named mindx-dl-nodeinfo-NODE"),
        (clusterd_reports([])[0], "devices", "an aggregate must be named as its key, cluster-info-device-0"),
    ],
)
def test_a_report_under_another_name_is_not_passed_over_in_silence(shell, report, name, rule):
    renamed = report | {"metadata": report["metadata"] | {"name": name}}
    done = shell("faults", "show", "-f", shell.manifests(device_report("b"), renamed))
    assert done.returncode == 1
    assert f"{name}: {rule}" in done.stderr
