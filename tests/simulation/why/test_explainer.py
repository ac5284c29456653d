import re
from pathlib import Path

import msgspec
import pytest

import kubedevice
from tests.allocator.cases import CASES as ALLOCATIONS
from tests.simulation.why.cases import BROKEN, CASES, C, sized, wanting
from tests.support.manifests import (
    A,
    claim,
    device,
    device_class,
    gpus,
    holding,
    node,
    pod,
    resource_slice,
    template,
    wish,
)


def reasons(*objects, **options):
    return kubedevice.plan(objects, explain=True, **options).pods[-1].reasons


@pytest.mark.parametrize("name", CASES)
def test_reason_and_fixes(name):
    objects, code, says, fixes = CASES[name]
    first = reasons(*objects)[0]
    assert first.code == code
    assert says in first.message
    assert len(first.fixes) >= len(fixes), first.fixes
    for expected in fixes:
        assert any(expected in each for each in first.fixes), first.fixes


@pytest.mark.parametrize("name", ALLOCATIONS)
def test_explaining_changes_no_answer_and_leaves_no_pod_without_a_reason(name):
    objects = [*ALLOCATIONS[name].objects, template("t", wish()), pod("after", templates=["t"])]
    explained = kubedevice.plan(objects, explain=True).pods
    assert [(each.verdict, each.allocations) for each in explained] == [
        (each.verdict, each.allocations) for each in kubedevice.plan(objects).pods
    ]
    assert all(each.fits or each.reasons for each in explained)


def test_the_funnel_counts_what_survives_each_step():
    wanted = wish(2, f'{A}.model == "A100" && {C}.memory.isGreaterThan(quantity("50Gi"))')
    [reason] = reasons(*wanting(sized(40, 80, 80), wanted, others=[holding("a", "gpu-2")]))
    assert [line.split()[0] for line in reason.details[1:]] == ["3", "3", "3", "2", "1"]


def test_nodes_are_grouped_nearest_miss_first_and_values_come_from_all():
    big = wish(2, f'{C}.memory.compareTo(quantity("80Gi")) >= 0')
    fleet = {"a-small": sized(16, 16), "b-medium": sized(40, 40), "c-full": sized(80, 80), "d-half": sized(80, 80)}
    found = reasons(
        *(node(name) for name in ["bare", *fleet]),
        node("control", taints=[BROKEN]),
        node("e-tainted", taints=[BROKEN]),
        *(resource_slice(devices, name) for name, devices in (fleet | {"e-tainted": sized(80, 80)}).items()),
        device_class(),
        holding("x", "gpu-0", "gpu-1", pool="c-full"),
        holding("y", "gpu-0", pool="d-half"),
        claim("c", big),
        pod("p", ["c"]),
    )
    assert [(each.code, each.nodes) for each in found] == [
        ("in-use", ("d-half", "c-full")),
        ("node-taint", ("e-tainted",)),
        ("selector", ("b-medium", "a-small")),
        ("no-devices", ("bare", "control")),
    ]
    assert "the largest is 40Gi" in found[2].message
    assert 'quantity("40Gi")) >= 0` (fits on b-medium)' in found[2].fixes[0]


@pytest.mark.parametrize(
    ("slices", "code"),
    [
        ([resource_slice(gpus(1), of=2)], "incomplete-pool"),
        ([resource_slice(gpus(1), generation=2), resource_slice(gpus(4), name="old")], "stale-pool"),
        ([resource_slice(gpus(1), of=2), resource_slice(gpus(1), name="twin", of=2)], "invalid-pool"),
    ],
)
def test_troubled_pools_are_named(slices, code):
    found = reasons(node(), device_class(), *slices, claim("c", wish(3)), pod("p", ["c"]))
    assert [each.nodes for each in found if each.code == code] == [("node-1",)]


def test_a_claim_that_is_allocated_elsewhere():
    found = reasons(
        node(taints=[BROKEN]),
        node("node-2"),
        device_class(),
        resource_slice(gpus(1)),
        resource_slice(gpus(1), "node-2"),
        holding("c", "gpu-0", reserved_for=["unseen"]),
        pod("p", ["c"]),
    )
    assert {each.code: each.message for each in found}["claim-elsewhere"] == (
        "claim c is already allocated node-1/gpu-0, which the node cannot reach"
    )


def test_no_fix_is_offered_that_another_node_would_turn_into_an_error():
    """Without the first condition node-1 would do, but the second would then fail on node-2."""
    wanted = wish(where=f'{A}.index > 5 && {A}.model == "A100"')
    here = [device("gpu-0", {"index": 0, "model": "A100"})]
    assert any("index" in each for each in reasons(*wanting(here, wanted))[0].fixes)
    found = reasons(*wanting(here, wanted), node("node-2"), resource_slice(gpus(1), "node-2"))
    assert found[0].fixes
    assert all("drop `" in each and ".model" in each for reason in found for each in reason.fixes)


def test_a_gate_does_not_hide_the_next_trouble():
    objects = [*wanting(gpus(1), wish(2))[:-1], pod("p", ["c"], schedulingGates=[{"name": "example.com/q"}])]
    fix = "remove the scheduling gates, and in request r0, ask for 1 device, not 2 (fits on node-1)"
    assert [(each.code, each.fixes) for each in reasons(*objects)] == [
        ("scheduling-gates", (fix,)),
        ("too-few-devices", (fix,)),
    ]


def test_a_pod_that_names_its_node_is_explained_on_that_one():
    objects = [node(), node("node-2"), device_class(), resource_slice(gpus(1), "node-2"), claim("c", wish())]
    assert [(each.code, each.nodes) for each in reasons(*objects, pod("p", ["c"], nodeName="node-1"))] == [
        ("no-devices", ("node-1",))
    ]


def test_the_fewest_releases_may_be_on_another_node():
    small = [holding(f"small-{i}", f"gpu-{i}") for i in range(3)]
    second = [
        node("node-2"),
        resource_slice(gpus(4), "node-2"),
        holding("large", *(f"gpu-{i}" for i in range(4)), pool="node-2"),
    ]
    [reason] = reasons(*wanting(gpus(4), wish(4), others=small), *second)
    assert reason.fixes[-1] == "release claim default/large (no pod) (fits on node-2)"


def test_a_fix_works_when_it_is_typed_in():
    too_much = f'{C}.memory.isGreaterThan(quantity("64Gi"))'
    count, selector = reasons(*wanting(sized(40, 40, 80), wish(2, too_much)))[0].fixes
    assert kubedevice.plan(wanting(sized(40, 40, 80), wish(int(count.split()[5]), too_much))).fits
    assert kubedevice.plan(wanting(sized(40, 40, 80), wish(2, selector.split("`")[1]))).fits


def test_a_spent_budget_is_a_reason():
    assert reasons(*wanting(gpus(4), wish(2), wish(2, f"{A}.index < 2")), budget=1)[0].code == "budget"


def test_every_code_is_documented():
    root = Path(kubedevice.__file__).parent
    sources = (
        each.read_text() for name in ("scheduling", "simulation", "analysis") for each in (root / name).rglob("*.py")
    )
    pattern = r'(?:(?:Explanation|Reason|Refused)\(\s*|code=|CODE = )"([a-z-]+)"'
    codes = {code for text in sources for code in re.findall(pattern, text)}
    page = (Path(__file__).parents[3] / "docs/reference/reasons.md").read_text()
    assert "host-port" in codes
    assert {code for code in codes if f"`{code}`" not in page} == set()


def test_further_obstacles_are_told_apart_from_other_details_and_stay_among_them_in_json():
    planned = kubedevice.plan([node(taints=[BROKEN]), pod("p", limits={"cpu": "9"})], explain=True)
    [line] = planned.pods[0].reasons[0].also
    assert line.startswith("also: the pod wants 9 of cpu")
    [encoded] = planned.to_dict()["pods"][0]["reasons"]
    assert (list(encoded), encoded["details"]) == (["code", "message", "nodes", "fixes", "details"], [line])


def test_a_reason_is_plain_data():
    planned = kubedevice.plan([node(taints=[BROKEN]), pod("p", limits={"cpu": "9"})], explain=True)
    [reason] = planned.pods[0].reasons
    assert reason.also
    assert msgspec.json.decode(msgspec.json.encode(reason), type=kubedevice.Reason) == reason
