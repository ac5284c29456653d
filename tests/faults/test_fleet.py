import json
from pathlib import Path

import pytest

from kubedevice.faults.fleet import Fleet
from kubedevice.faults.rules import Policy, fault_in
from kubedevice.faults.sources import device_check_code, node_check_code
from kubedevice.model.codec import decode
from kubedevice.model.core import ConfigMap
from kubedevice.model.releases import RELEASES
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice
from kubedevice.testing import clusterd_reports, device_report, node_report
from tests.support.manifests import device, resource_slice

VECTORS = Path(__file__).parents[3] / "shared/samples/faults/checkcode-vectors.json"
T = 1_800_000_000


def report(faults=None, at=0, node="a", **more):
    return device_report(node, faults, update_time=T + at, **more)


def judge(*reports, now=None, slices=(), release=RELEASES[34], **policy):
    """The verdicts, and what was wrong."""
    fleet = Fleet(Policy(**{"evict": True} | policy), now and T + now)
    problems = [text for each in reports for text in fleet.read(decode(ConfigMap, each))]
    return fleet.decisions([decode(ResourceSlice, each) for each in slices], release), problems


def taints(*reports, **options):
    rules = [rule.spec for each in judge(*reports, **options)[0] for rule in each.rules]
    return [
        f"{each.device_selector.pool}/{each.device_selector.device} {each.taint.key}:{each.taint.effect}".replace(
            "kubedevice/", ""
        ).replace("ascend910-", "")
        for each in rules
    ]


def edited(config_map, key, old, new):
    assert old in config_map["data"][key]
    return config_map | {"data": config_map["data"] | {key: config_map["data"][key].replace(old, new)}}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (report(), []),
        (report({1: "NotHandleFault"}), []),
        (report({1: "SubHealthFault"}), []),
        *[
            (report({1: level}), ["a/1 fault:NoExecute"])
            for level in ("RestartRequest", "RestartBusiness", "RestartNPU", "FreeRestartNPU", "SeparateNPU", "New")
        ],
        (report({1: "PreSeparateNPU"}), ["a/1 fault:NoSchedule"]),
        (report({1: "ManuallySeparateNPU"}), ["a/1 isolated:NoExecute"]),
        (report(recovering=[2]), ["a/2 resetting:NoSchedule"]),
        (report(network_unhealthy=[2]), ["a/2 network:NoSchedule"]),
        (report({1: "SeparateNPU"}, family="npu"), ["a/npu-1 fault:NoExecute"]),
        (report(switch="Separate"), ["a/ switch:NoExecute"]),
        (report(switch="PreSeparate"), ["a/ switch:NoSchedule"]),
        (node_report("a"), ["a/ node:NoExecute"]),
        (node_report("a", "PreSeparateFault"), ["a/ node:NoSchedule"]),
        (node_report("a", "NotHandleFault"), []),
    ],
)
def test_each_level_has_its_taint_from_the_node_and_through_clusterd(given, expected):
    assert taints(given) == expected
    assert taints(*clusterd_reports([given])) == expected
    assert taints(given, evict=False) == [each.replace("NoExecute", "NoSchedule") for each in expected]


def test_a_degraded_card_is_tainted_where_the_release_or_the_policy_allows():
    degraded = report({1: "SubHealthFault"})
    assert taints(degraded, release=RELEASES[35]) == ["a/1 degraded:None"]
    assert taints(degraded, degraded="NoSchedule") == ["a/1 degraded:NoSchedule"]


BROKEN = report({3: "SeparateNPU"}, at=100)
WELL = report(at=200)


@pytest.mark.parametrize(
    ("later", "complaint"),
    [
        (report(at=99), "1 s older"),
        (report(at=-T), "older"),
        (report(at=-T - 1), "older"),
        (edited(WELL, "DeviceInfoCfg", str(T + 200), "9" * 400), "UpdateTime is out of range"),
        (edited(WELL, "DeviceInfoCfg", "Ascend910-7", "Ascend910-9"), "CheckCode does not match"),
        (WELL | {"data": {}}, "no key DeviceInfoCfg"),
        *[(WELL | {"data": {"DeviceInfoCfg": text}}, "DeviceInfo") for text in ("", "{", "[]", "null", "[" * 10**5)],
        (WELL | {"data": WELL["data"] | {"SwitchInfoCfg": '{"UpdateTime": "x"}'}}, "UpdateTime"),
    ],
)
def test_a_bad_report_is_named_and_the_last_good_one_stays(later, complaint):
    assert taints(BROKEN, later) == ["a/3 fault:NoExecute"]
    [problem] = judge(BROKEN, later)[1]
    assert problem.startswith("mindx-dl-deviceinfo-a: ")
    assert complaint in problem


@pytest.mark.parametrize(
    ("reports", "now", "expected"),
    [
        ([BROKEN, WELL], None, []),
        ([BROKEN, WELL], 259, ["a/3 fault:NoExecute"]),
        ([BROKEN, WELL], 260, []),
        ([BROKEN, report(at=200, recovering=[3])], 500, ["a/3 fault:NoExecute", "a/3 resetting:NoSchedule"]),
        ([WELL], 1099, []),
        ([WELL], 1100, ["a/ stale:NoSchedule"]),
        ([BROKEN], 5000, ["a/ stale:NoSchedule", "a/3 fault:NoExecute"]),
        ([BROKEN, WELL], 5000, ["a/ stale:NoSchedule"]),
    ],
)
def test_time_counts_only_when_it_is_given(reports, now, expected):
    assert taints(*reports, now=now) == expected


def test_a_hold_down_does_not_run_out_in_silence():
    assert taints(BROKEN, WELL, now=5000, hold_down=3600) == ["a/ stale:NoSchedule", "a/3 fault:NoExecute"]


@pytest.mark.parametrize("record", ["null", "{}"])
def test_an_empty_record_of_clusterd_lifts_nothing(record):
    shard, name = clusterd_reports([BROKEN])[0], "cluster-info-device-0"
    empty = shard | {"data": {name: f'{{"mindx-dl-deviceinfo-a": {record}}}'}}
    assert taints(shard, empty) == ["a/3 fault:NoExecute"]


@pytest.mark.parametrize("resource", ["my-site.org/cards", "example.com/big-npu", "npu"])
def test_a_site_may_rename_the_resource(resource):
    renamed = edited(report({3: "SeparateNPU"}, recovering=[1]), "DeviceInfoCfg", "huawei.com/Ascend910", resource)
    assert taints(renamed, verify=False) == ["a/1 resetting:NoSchedule", "a/3 fault:NoExecute"]


def listing(lists, at=200, separated="", resource="huawei.com/Ascend910"):
    """A report with just these lists, by the suffix of their keys."""
    info = {"DeviceList": {resource + suffix: text for suffix, text in lists.items()}, "UpdateTime": T + at}
    text = json.dumps({"DeviceInfo": info, "CheckCode": device_check_code(info)})
    return report() | {"data": {"DeviceInfoCfg": text, "ManuallySeparateNPU": separated}}


def entry(name, level="SeparateNPU", type="CardUnhealthy"):
    return json.dumps([{"fault_type": type, "npu_name": name, "fault_handling": level}])


def naming(name):
    """A report for each field that can close a card, by the taint that it gives."""
    empty = {"-Unhealthy": ""}
    return {
        "fault:NoExecute": listing({"-Unhealthy": name}),
        "network:NoSchedule": listing(empty | {"-NetworkUnhealthy": name}),
        "resetting:NoSchedule": listing(empty | {"-Recovering": name}),
        "fault:NoSchedule": listing(empty | {"-Fault": entry(name, "PreSeparateNPU")}),
        "isolated:NoExecute": listing(empty, separated=name),
    }


@pytest.mark.parametrize("taint", naming(""))
@pytest.mark.parametrize("name", ["Ascend310P-VPro-3", "my-own-npu-3", "Ascend310P-2c-100-3", "Ascend310P-3-99"])
def test_every_field_finds_a_card_whose_name_has_dashes(name, taint):
    devices = [device(f"ascend310p-vpro-{card}") for card in (2, 3)]
    published = resource_slice(devices, on="a", pool="a", driver="npu.huawei.com")
    assert taints(naming(name)[taint], slices=[published]) == [f"a/ascend310p-vpro-3 {taint}"]


@pytest.mark.parametrize("field", naming(""))
def test_an_unknown_name_closes_the_node_evicts_nobody_and_lifts_nothing(field):
    unknown = naming("card three")[field]
    assert taints(unknown) == ["a/ unknown-card:NoSchedule"]
    assert taints(BROKEN, unknown) == ["a/ unknown-card:NoSchedule", "a/3 fault:NoExecute"]
    assert taints(BROKEN, unknown, report(at=300)) == []
    assert taints(unknown, report(at=300), now=359) == ["a/ unknown-card:NoSchedule"]


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"-Unhealthy": "what,Ascend910-1"}, ["a/ unknown-card:NoSchedule", "a/1 fault:NoExecute"]),
        ({"-Fault": entry("")}, ["a/ unknown-card:NoSchedule"]),
        ({"-Fault": entry("", "", "NodeUnhealthy")}, []),
        ({"-Fault": entry("what", "NotHandleFault")}, []),
        ({"": "what"}, []),
    ],
)
def test_an_unknown_name_closes_the_node_only_for_a_fault(lists, expected):
    assert taints(listing(lists)) == expected


def test_a_node_with_several_families_offers_each_card_once():
    lists = {"": "Ascend310P-0", "-VPro": "Ascend310P-VPro-1", "-V": "Ascend310P-V-2", "-Warm": "Ascend310P-5"}
    lists |= {"-Unhealthy": "Ascend310P-3", "-Fault": entry("Ascend310P-IPro-3"), "-2c": "Ascend310P-2c-100-4"}
    fleet = Fleet(Policy(), None)
    fleet.read(decode(ConfigMap, listing(lists, resource="huawei.com/Ascend310P")))
    [made], made_class = fleet.devices([], {})
    assert [each.attributes["physicId"].int_value for each in made.spec.devices] == [0, 1, 2, 3]
    assert made_class.spec.extended_resource_name == ""


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({}, ["a/2 network:NoSchedule", "a/3 fault:NoExecute"]),
        ({"": "Ascend910-0"}, ["a/2 network:NoSchedule", "a/3 fault:NoExecute"]),
        ({"": "Ascend910-2,Ascend910-3"}, ["a/2 network:NoSchedule"]),
        ({"-Unhealthy": ""}, ["a/2 network:NoSchedule"]),
        ({"-NetworkUnhealthy": ""}, ["a/3 fault:NoExecute"]),
    ],
)
def test_a_list_that_is_left_out_ends_no_fault(lists, expected):
    assert taints(report({3: "SeparateNPU"}, network_unhealthy=[2]), listing(lists)) == expected


@pytest.mark.parametrize("record", ["{}", "null"])
def test_a_record_without_a_status_ends_no_fault_of_a_node_or_switch(record):
    shards = clusterd_reports([report(switch="Separate"), node_report("a")])
    for shard in shards:
        shard["metadata"]["uid"] = shard["metadata"]["name"]
    emptied = [
        shard | {"data": {shard["metadata"]["name"]: f'{{"mindx-dl-{part}info-a": {record}}}'}}
        for shard, part in zip(shards[1:], ("switch", "node"), strict=True)
    ]
    assert taints(*shards, *emptied) == ["a/ node:NoExecute", "a/ switch:NoExecute"]


def test_a_record_under_an_unknown_key_is_named_and_ends_nothing():
    shard = clusterd_reports([node_report("a")])[2]
    renamed = edited(shard, "cluster-info-node-cm", "mindx-dl-nodeinfo-a", "a")
    assert taints(shard, renamed) == ["a/ node:NoExecute"]
    assert "must be mindx-dl-nodeinfo-NODE, unlike 'a'" in judge(renamed)[1][0]


def test_a_hold_down_does_not_run_out_while_the_latest_report_is_unreadable():
    assert taints(BROKEN, WELL, WELL | {"data": {"DeviceInfoCfg": "{"}}, now=500) == ["a/3 fault:NoExecute"]


def test_a_card_in_use_is_not_offered_because_a_harmless_entry_names_it():
    fleet, faults = Fleet(Policy(), None), {0: "NotHandleFault", 1: "SubHealthFault", 2: "NotHandleFault"}
    fleet.read(decode(ConfigMap, report(faults | {3: "SeparateNPU"}, cards=5, in_use=[0, 1])))
    [made], _ = fleet.devices([], {})
    assert [each.name[-1] for each in made.spec.devices] == ["2", "3", "4"]


def test_the_oldest_faults_evict_first_and_a_large_one_blocks_no_others():
    reports = [report({0: "SeparateNPU"}, 30), report(None, 10, "b", switch="Separate")]
    reports += [report({0: "SeparateNPU"}, 20, "c")]
    assert taints(*reports, most_evictions=1) == [
        "a/0 fault:NoSchedule",
        "b/ switch:NoSchedule",
        "c/0 fault:NoExecute",
    ]


def test_a_card_is_found_among_published_devices_by_its_physic_id():
    devices = [device(name, {"physicId": card}) for name, card in (("x", 2), ("y-half", 3), ("z-half", 3))]
    published = resource_slice(devices, on="a", pool="rack", driver="npu.huawei.com")
    assert taints(BROKEN, slices=[published]) == ["rack/y-half fault:NoExecute", "rack/z-half fault:NoExecute"]


def test_a_rule_of_format_1_gives_its_fault_back():
    raw = json.loads(Path(__file__).with_name("rule-format-1.json").read_text())
    [verdict], _ = judge(BROKEN)
    assert fault_in(decode(DeviceTaintRule, raw)) == ("a", verdict.fault)
    assert [each.name for each in verdict.rules] == [raw["metadata"]["name"]]


@pytest.mark.skipif(not VECTORS.exists(), reason="the public samples are not here")
def test_the_check_codes_are_those_that_go_computes():
    functions = {"device": device_check_code, "node": node_check_code}
    vectors = json.loads(VECTORS.read_text())
    assert [functions[each["kind"]](each["value"]) for each in vectors] == [each["sha256"] for each in vectors]
