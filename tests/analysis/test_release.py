"""Which release and gates an answer is for, and what they do to it."""

import json

import pytest

import kubedevice
from tests.analysis.gate_cases import CASES, PENDING, planned_devices
from tests.support.dumps import dump
from tests.support.manifests import (
    claim,
    device,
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

EXTENDED = CASES["an extended resource"].manifests()
STORED = {"resourceVersion": "1"}


def on_kubelet(name, version):
    made = node(name)
    return made | {"status": made["status"] | {"nodeInfo": {"kubeletVersion": version}}}


def stored(obj):
    return obj | {"metadata": obj["metadata"] | STORED}


NODES = [on_kubelet("a", "v1.35.2+k3s1"), on_kubelet("b", "v1.33.4"), on_kubelet("c", "")]


@pytest.mark.parametrize(
    ("objects", "release", "expected"),
    [
        (dump(*NODES, serverVersion="v1.36.1"), "v1.37.0", ("1.37", "option")),
        (dump(*NODES, serverVersion="v1.36.1"), None, ("1.36", "server")),
        (dump(*NODES), None, ("1.35", "nodes")),
        (NODES, None, ("1.35", "nodes")),
        ([on_kubelet("a", "v1.9.0"), on_kubelet("b", "v1.29.4")], None, ("1.29", "nodes")),
        ([node()], None, ("1.38", "none")),
    ],
)
def test_the_first_source_names_the_release(objects, release, expected):
    plan = kubedevice.plan(objects, pod("p"), release=release)
    found = plan.to_dict()["release"]
    assert (found["version"], found["source"]) == expected
    assert plan.fits


@pytest.mark.parametrize("source", [{"release": "1.41"}, {}])
def test_a_newer_release_is_treated_as_the_newest(source):
    plan = kubedevice.plan(EXTENDED, on_kubelet("other", "v1.41.0"), **source)
    assert (plan.fits, plan.warnings) == (True, ("Kubernetes 1.41 is newer than we know: treating it as 1.38",))


@pytest.mark.parametrize("name", CASES)
def test_a_gate_decides_the_verdict(name):
    case = CASES[name]
    for is_on, expected in ((True, case.on), (False, case.off)):
        plan = kubedevice.plan(case.manifests(), release="1.34", feature_gates={case.gate: is_on})
        assert planned_devices(plan.pods[-1]) == expected
        assert any(case.gate in each for each in plan.warnings) != is_on
    assert planned_devices(kubedevice.plan(case.manifests()).pods[-1]) == case.on


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.off is PENDING])
def test_why_names_the_gate_with_a_fix(name):
    case = CASES[name]
    plan = kubedevice.plan(case.manifests(), release="1.34", feature_gates=f"{case.gate}=false", explain=True)
    first = plan.pods[-1].reasons[0]
    assert (first.code, case.gate in first.message) == ("feature-gate", True)
    assert [each.split()[2] for each in first.fixes] == [f"{case.gate}=true"]


def test_a_fix_has_the_gates_that_help_and_no_other():
    _, _, of_class, _, user = EXTENDED
    tainted = CASES["a tainted device"].objects[0]  # it serves only while its taint is dropped
    [found] = kubedevice.plan(node(), of_class, tainted, user, release="1.34", explain=True).pods
    assert [each.split()[2] for each in found.reasons[0].fixes] == ["DRAExtendedResource=true"]


def test_a_gate_that_is_not_enough_is_no_fix_and_one_that_is_no_cause_is_not_named():
    greedy = pod("p", limits={"example.com/gpu": 2})
    large = pod("large", limits={"cpu": "99"})
    plan = kubedevice.plan(EXTENDED[:-1], greedy, large, release="1.34", explain=True)
    gates = [[x.fixes for x in each.reasons if x.code == "feature-gate"] for each in plan.pods]
    assert gates == [[()], []]


@pytest.mark.parametrize(
    ("release", "gates", "fits", "changed"),
    [
        ("1.34", "", True, {"DRAExtendedResource": True}),
        ("1.34", "DRAExtendedResource=false", False, {}),
        ("1.34", "AllAlpha=false", False, {}),
        ("1.33", "", False, {"DynamicResourceAllocation": True}),
        ("1.36", "", True, {}),
        (None, "DRAExtendedResource=false", False, {"DRAExtendedResource": False}),
    ],
)
def test_a_stored_object_shows_its_gate_unless_the_option_says_otherwise(release, gates, fits, changed):
    plan = kubedevice.plan([*map(stored, EXTENDED[:-1]), EXTENDED[-1]], release=release, feature_gates=gates)
    assert plan.fits == fits
    assert plan.release.feature_gates.items() >= changed.items()
    assert bool(plan.release.feature_gates) == bool(changed)


def test_a_status_shows_a_gate_and_a_field_that_1_34_fails_to_drop_does_not():
    sharing = {"request": "r0", "driver": "a.example.com", "pool": "p", "device": "d", "consumedCapacity": {"m": "1"}}
    shared = claim("c", wish(), meta=STORED, status={"allocation": {"devices": {"results": [sharing]}}})
    distinct = stored(claim("c", wish(), constraints=[{"distinctAttribute": "gpu.example.com/index"}]))
    shown = [kubedevice.plan(each, pod("p"), release="1.34").release.feature_gates for each in (shared, distinct)]
    assert shown == [{"DRAConsumableCapacity": True}, {}]


@pytest.mark.parametrize(
    ("release", "gates", "message"),
    [
        ("1.33", "", "Kubernetes 1.33 does not have it; it has v1beta2"),
        ("1.34", "DynamicResourceAllocation=false", "DynamicResourceAllocation, which is turned off"),
        ("1.37", "DRAExtendedResource=false", "cannot be turned off in Kubernetes 1.37"),
        ("1.35", "DRADeviceTaintRules=true", "DRADeviceTaintRules needs DRADeviceTaints"),
        ("1.34", "DRADerivedAttributes=true", "not a gate of Kubernetes 1.34, but of 1.37"),
        (None, "DRADeviceTaint=true", 'did you mean "DRADeviceTaints"'),
    ],
)
def test_what_the_release_would_not_take_is_bad_input(release, gates, message):
    with pytest.raises(kubedevice.InputError, match=message):
        kubedevice.plan(EXTENDED, release=release, feature_gates=gates)


def test_kubelets_may_be_older_than_the_api_version():
    objects = on_kubelet("node-1", "v1.33.4"), device_class(), resource_slice(gpus(1)), claim("c", wish())
    assert kubedevice.plan(*objects, pod("p", ["c"])).fits


@pytest.mark.parametrize("command", ["plan", "why", "run", "lint"])
@pytest.mark.parametrize(("gates", "status"), [("", 1), ("DRAExtendedResource=true", 0)])
def test_each_command_takes_the_gates_and_names_the_release(shell, command, gates, status):
    done = shell(command, "-f", shell.manifests(*EXTENDED), "--release", "1.34", "--feature-gates", gates)
    assert done.returncode == status, done.stderr
    assert f"for Kubernetes 1.34 (from --release) with {gates or 'its default gates'}\n" in done.stdout


def test_lint_infers_nothing(shell):
    path = shell.manifests(on_kubelet("a", "v1.36.0"), *map(stored, EXTENDED[2:4]))
    found = json.loads(shell("lint", "-f", path, "-o", "json").stdout)
    assert [each["code"] for each in found["findings"]] == ["feature-gate"]
    assert found["release"] == {"version": "1.34", "source": "default", "featureGates": {}}


def _newer(obj):
    return stored(obj | {"spec": obj["spec"] | {"novelty": True}})


SLICE, CLAIM = resource_slice(gpus(1)), claim("c", wish())
RULE = manifest("DeviceTaintRule", "r", spec={"taint": {"key": "a/b", "effect": "NoSchedule"}})
UNKNOWN = {
    "in the pool": ([device_class(), _newer(SLICE), CLAIM], "undecided"),
    "in a device": ([device_class(), stored(resource_slice([device("a", novelty=1)])), CLAIM], "undecided"),
    "in the class": ([_newer(device_class()), SLICE, CLAIM], "undecided"),
    "in the claim": ([device_class(), SLICE, _newer(CLAIM)], "undecided"),
    "a new kind of constraint": (
        [device_class(), SLICE, stored(claim("c", wish(), constraints=[{"novelty": "a/b"}]))],
        "undecided",
    ),
    "a new kind of request": (
        [device_class(), SLICE, stored(claim("c", requests=[{"name": "r", "novelty": {}}]))],
        "undecided",
    ),
    "a new kind of selector": (
        [device_class(), SLICE, stored(claim("c", wish(selectors=[{"novelty": {}}])))],
        "undecided",
    ),
    "a new kind of attribute": (
        [
            device_class(),
            stored(resource_slice([device("a", {"x": {"novelty": 1}})])),
            claim("c", wish(where='device.attributes["gpu.example.com"].x == 1')),
        ],
        "undecided",
    ),
    "a new way to select nodes": (
        [device_class(), stored(resource_slice(gpus(1), None, novelty=True)), CLAIM],
        "undecided",
    ),
    "in a rule": ([device_class(), SLICE, CLAIM, _newer(RULE)], "undecided"),
    "in a pool that is too small": ([device_class(), _newer(SLICE), claim("c", wish(2))], "undecided"),
    "in another driver's pool": (
        [device_class(), SLICE, CLAIM, _newer(resource_slice(gpus(1), driver="nic.example.com"))],
        "fits",
    ),
    "in another claim": ([device_class(), SLICE, CLAIM, _newer(claim("other", wish()))], "fits"),
    "in a status": ([device_class(), SLICE, claim("c", wish(), meta=STORED, status={"novelty": 1})], "fits"),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_field_that_could_change_an_allocation(name):
    objects, verdict = UNKNOWN[name]
    plan = kubedevice.plan(node(), objects, pod("p", ["c"]), pod("plain"), explain=True)
    assert [each.verdict for each in plan.pods] == [verdict, "fits"]
    assert ("novelty" in plan.pods[0].message) == (verdict == "undecided")
    assert not any(each.fixes for each in plan.pods[0].reasons)


def test_an_unknown_field_promises_no_headroom():
    objects = node(), device_class(), _newer(resource_slice(gpus(4))), template("t", wish())
    [room] = kubedevice.plan(*objects, pod("p", templates=["t"]), headroom=True).headroom
    assert (room.more, room.exact) == (0, False)


@pytest.mark.parametrize("text", ["1.36", " v1.36 ", "V1.36", "1.36+", "v1.36.2-gke.100", "1.36-eks", "1.36+k3s1"])
def test_a_release_may_be_spelled_as_clusters_print_it(text):
    assert kubedevice.plan(node(), pod("p"), release=text).release.version == "1.36"


INDEX = 'device.attributes["gpu.example.com"].index'


@pytest.mark.parametrize(
    ("release", "expression", "fits"),
    [
        ("1.36", f"{INDEX}.includes (0)", False),
        ("1.36", f"{INDEX}. // it's a list\n includes(0)", False),
        ("1.36", f'device.driver != "a//b" && {INDEX}.includes(0) && "" == ""', False),
        ("1.35", "!device\n  .allowMultipleAllocations", False),
        ("1.36", 'device.driver != "\\".includes("', True),
        ("1.36", "device.driver != '''a'.includes('''", True),
        ("1.36", f"{INDEX} == 0 // later: {INDEX}.includes(0)", True),
    ],
)
def test_a_selector_needs_a_gate_by_its_code_and_not_by_its_layout_strings_or_comments(release, expression, fits):
    objects = node(), device_class(), SLICE, claim("c", wish(where=expression)), pod("p", ["c"])
    assert kubedevice.plan(*objects, release=release).fits == fits


@pytest.mark.parametrize(("gates", "fits"), [("", True), ("TaintTolerationComparisonOperators=false", False)])
def test_a_stored_comparing_toleration_shows_its_gate(gates, fits):
    tainted = node(taints=[{"key": "sla", "value": "950", "effect": "NoSchedule"}])
    tolerant = stored(pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": "900"}]))
    assert kubedevice.plan(tainted, tolerant, release="1.36", feature_gates=gates).fits == fits


COSTLY = resource_slice([device("a", nodeAllocatableResources={"cpu": {"mapping": {"deviceMultiplier": "9"}}})])
ALL_TAINTED = RULE | {"spec": RULE["spec"] | {"deviceSelector": {}}}


@pytest.mark.parametrize(
    ("kubelet", "objects"), [("v1.35.1", [stored(COSTLY)]), ("v1.32.0", [SLICE, stored(ALL_TAINTED)])]
)
def test_a_stored_field_that_is_newer_than_the_kubelets_leaves_the_answer_open(kubelet, objects):
    objects = on_kubelet("node-1", kubelet), device_class(), *objects, CLAIM, pod("p", ["c"]), pod("plain")
    plan = kubedevice.plan(*objects)
    assert [each.verdict for each in plan.pods] == ["undecided", "fits"]
    assert any("name its release with --release" in each for each in plan.warnings)
    assert kubedevice.plan(*objects, release="1.37").pods[0].verdict == "does-not-fit"


@pytest.mark.parametrize(("release", "fits"), [("1.34", True), ("1.35", False), ("1.37", False)])
def test_after_an_upgrade_a_rule_that_selected_by_class_taints_every_device(release, fits):
    rule = stored(RULE | {"spec": RULE["spec"] | {"deviceSelector": {"deviceClassName": "nic"}}})
    classes = device_class(), device_class("nic", "nic.example.com")
    plan = kubedevice.plan(node(), *classes, SLICE, CLAIM, rule, pod("p", ["c"]), release=release)
    assert (plan.fits, any("deviceClassName" in each for each in plan.warnings)) == (fits, not fits)


NEWER_VALUES = {
    "effect": [stored(resource_slice([device("a", taints=[{"key": "a/b", "effect": "Novel"}])])), CLAIM],
    "skipNodeOperations": [stored(resource_slice(gpus(1), skipNodeOperations=["Novel"])), CLAIM],
    "allocationMode": [SLICE, stored(claim("c", {"deviceClassName": "gpu", "allocationMode": "Novel"}))],
    "operator": [SLICE, stored(claim("c", wish(tolerations=[{"key": "a/b", "operator": "Novel"}])))],
}


@pytest.mark.parametrize("field", NEWER_VALUES)
def test_a_stored_value_that_we_do_not_know_stops_only_the_pods_that_it_bears_on(field):
    plan = kubedevice.plan(node(), device_class(), NEWER_VALUES[field], pod("p", ["c"]), pod("plain"), explain=True)
    assert [each.verdict for each in plan.pods] == ["undecided", "fits"]
    assert field in plan.pods[0].message
    assert any("Novel" in each for each in plan.warnings)


def test_usage_tells_of_a_taint_that_the_release_drops(shell):
    tainted = resource_slice([device("a", taints=[{"key": "a/b", "effect": "NoSchedule"}])])
    done = shell("usage", "-f", shell.manifests(on_kubelet("node-1", "v1.35.1"), tainted))
    assert "DRADeviceTaints" in done.stderr


@pytest.mark.parametrize(
    ("release", "gates", "value", "verdict"),
    [
        ("1.38", "DRAPreemption=true", 9, "undecided"),
        ("1.38", "AllAlpha=true,AllBeta=true", 9, "undecided"),
        ("1.38", "DRAPreemption=true", 0, "does-not-fit"),
        ("1.38", "", 9, "does-not-fit"),
        (None, "", 9, "does-not-fit"),
    ],
)
def test_preemption_for_devices_could_overturn_a_no(release, gates, value, verdict):
    held = holding("h", "gpu-0", reserved_for=["x"]), running("x", claims=["h"])
    urgent = manifest("PriorityClass", "high", value=value), CLAIM, pod("p", ["c"], priorityClassName="high")
    plan = kubedevice.plan(
        node(), device_class(), SLICE, *held, *urgent, release=release, feature_gates=gates, explain=True
    )
    assert plan.pods[-1].verdict == verdict
    assert ("frees no DRA device" in str(plan.pods[-1].reasons)) == (verdict == "does-not-fit" and value > 0)


@pytest.mark.parametrize(("shared", "verdict"), [(CLAIM, "undecided"), (holding("c", "gpu-0"), "fits")])
def test_an_unknown_field_bears_on_every_pod_that_shares_a_claim_unless_that_was_allocated(shared, verdict):
    objects = node(), device_class(), _newer(SLICE), shared, pod("p", ["c"]), pod("q", ["c"])
    plan = kubedevice.plan(*objects, headroom=True)
    assert [each.verdict for each in plan.pods] == [verdict] * 2
    assert bool(plan.headroom[0].more) == (verdict == "fits")
