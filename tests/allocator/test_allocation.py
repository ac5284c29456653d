import pytest

from kubedevice.model.codec import to_json
from kubedevice.model.configuration import DEFAULT
from tests.allocator.cases import CASES, HALF_KNOWN, STEPS, WAITS, case, in_rack, memory, shared
from tests.support.manifests import DRIVER, A, brief, device, device_class, gpus, plan, resource_slice, wish


@pytest.mark.parametrize("name", CASES)
def test_answer(name):
    assert brief(plan(*CASES[name].objects, configuration=DEFAULT)["p"]) == CASES[name].expected


def allocation(world, *wishes, extra=(), **devices):
    return to_json(plan(*case(world, *wishes, gives="", **devices).objects, *extra)["p"].allocations["c"])


def test_an_error_names_claim_selector_and_device():
    outcome = plan(*case(HALF_KNOWN, wish(2, f"{A}.index >= 0"), gives="").objects)["p"]
    assert outcome.message == (
        f"claim default/c: selector #0: CEL runtime error: no such key: index "
        f"(request r0, device {DRIVER}/node-1/gpu-1)"
    )


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        (None, "3Gi", "3Gi"),
        (None, None, "10Gi"),
        (STEPS, None, "2Gi"),
        (STEPS, "1", "2Gi"),
        (STEPS, "4Gi", "4Gi"),
        (STEPS, "4097Mi", "6Gi"),
        ({"default": "1Gi", "validRange": {"min": "1Gi"}}, "1500Mi", "1500Mi"),
        ({"default": "1Gi", "validValues": ["1Gi", "5Gi"]}, "2Gi", "5Gi"),
    ],
)
def test_consumed_capacity(policy, asked, consumed):
    [result] = allocation([shared(policy=policy)], memory(asked) if asked else wish())["devices"]["results"]
    assert result["consumedCapacity"] == {"memory": consumed}


def test_share_ids_differ_and_repeat():
    first, again = (allocation([shared()], memory("1Gi"), memory("1Gi")) for _ in range(2))
    assert first == again
    assert len({result["shareID"] for result in first["devices"]["results"]}) == 2


def test_a_result_carries_tolerations_and_binding_conditions():
    [result] = allocation([device("gpu-0", **WAITS)], wish(tolerations=[{"key": "k"}]))["devices"]["results"]
    identity = {"request": "r0", "driver": DRIVER, "pool": "node-1", "device": "gpu-0"}
    assert result == identity | WAITS | {"tolerations": [{"key": "k", "operator": "Equal"}]}


def test_config_comes_from_classes_then_from_the_claim():
    def opaque(label):
        return {"opaque": {"driver": DRIVER, "parameters": {"label": label}}}

    config = allocation(
        gpus(3),
        wish(of="tuned"),
        [wish(9), wish(of="tuned")],
        wish(),
        config=[opaque("all"), opaque("unused") | {"requests": ["r1/a0"]}, opaque("two") | {"requests": ["r0", "r1"]}],
        extra=[device_class("tuned", config=[opaque("class")])],
    )["devices"]["config"]
    assert config == [
        {"source": "FromClass", "requests": ["r0", "r1/a1"], **opaque("class")},
        {"source": "FromClaim", **opaque("all")},
        {"source": "FromClaim", "requests": ["r0", "r1"], **opaque("two")},
    ]


THIS_NODE = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}]}


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([resource_slice(gpus(2))], THIS_NODE),
        ([resource_slice(gpus(2), None, allNodes=True)], None),
        ([resource_slice([device("a"), device("b", bindsToNode=True)], None, allNodes=True)], THIS_NODE),
        ([resource_slice(gpus(1), None, pool=name, nodeSelector=in_rack("a")) for name in "xy"], in_rack("a")),
    ],
)
def test_node_selector(slices, expected):
    assert allocation(slices, wish(2)).get("nodeSelector") == expected
