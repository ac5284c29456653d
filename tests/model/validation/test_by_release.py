"""What only some releases take. tests/real/test_validation.py holds the column of 1.34 against a real server."""

import json

import pytest

import kubedevice
from kubedevice.analysis.lint import lint
from kubedevice.manifests.files import InputFile
from kubedevice.model.configuration import configuration_of
from kubedevice.model.problems import InputError
from kubedevice.model.releases import RELEASES
from tests.model.objects import as_list, claim, errors, pod, request
from tests.model.validation.cases import device
from tests.model.validation.release_cases import (
    BY_RELEASE,
    LATER_FIELDS,
    WITH_COUNTERS,
    deriving,
    policy,
    slice_using,
)

ALL_GATES = "AllAlpha=true,AllBeta=true"


def refusals(raw, minor, gates=ALL_GATES):
    """What `lint` finds that the API server would refuse."""
    report = lint([InputFile("in.json", json.dumps(raw))], "default", configuration_of(RELEASES[minor], gates))
    return [each.message for each in report.findings if each.code == "invalid" or "unknown field" in each.message]


@pytest.mark.parametrize("name", BY_RELEASE)
def test_a_release_refuses_what_its_server_does(name):
    raw, refusing, says = BY_RELEASE[name]
    for minor in range(34, 39):
        for form in (raw, as_list(raw)):
            found = refusals(form, minor)
            assert bool(found) == (minor in refusing), (minor, found)
            assert not found or any(says in each for each in found), (minor, found)


def stops_plan(raw, **options):
    try:
        kubedevice.plan(raw, pod(), **options)
    except InputError:
        return True
    return False


@pytest.mark.parametrize("name", BY_RELEASE)
def test_plan_stops_at_it_unless_it_is_stored_or_no_release_is_named(name):
    raw, refusing, _ = BY_RELEASE[name]
    stored = raw | {"metadata": raw["metadata"] | {"resourceVersion": "1"}}
    assert not stops_plan(raw)
    for minor in (34, 36, 37):
        options = {"release": f"1.{minor}", "feature_gates": ALL_GATES}
        assert (stops_plan(raw, **options), stops_plan(stored, **options)) == (minor in refusing, False), minor


@pytest.mark.parametrize("name", LATER_FIELDS)
def test_the_rules_of_the_later_fields(name):
    raw, says = LATER_FIELDS[name]
    found = errors(raw)
    assert any(says in each for each in found) if says else found == [], found


FRACTIONS = "DRAConsumableCapacity=true,DRAFractionalCapacityRange=true"
LIST = deriving("[1, 2]")
COMPARING = pod(tolerations=[{"key": "a", "operator": "Gt", "value": "1"}])


@pytest.mark.parametrize(
    ("raw", "minor", "gates", "says"),
    [
        (WITH_COUNTERS, 35, "", ""),
        (WITH_COUNTERS, 35, "DRAPartitionableDevices=true", "only one of"),
        (WITH_COUNTERS, 36, "", "only one of"),
        (slice_using(65), 35, "", ""),
        (policy(default="0.5", validValues=["0.25", "0.5"]), 37, "", "without DRAFractionalCapacityRange"),
        (policy(default="0.5", validValues=["0.25", "0.5"]), 37, FRACTIONS, ""),
        (LIST, 37, "DRADerivedAttributes=true", "only with the feature gate DRAListTypeAttributes"),
        (LIST, 37, "DRADerivedAttributes=true,DRAListTypeAttributes=true", ""),
        (LIST, 37, "", ""),
        (claim(requests=[request(adminAccess=True)]), 31, "", ""),
        (device(taints=[{"key": "k", "effect": "NoSchedule"}]), 32, "", "taints: unknown field"),
        (COMPARING, 34, ALL_GATES, "Kubernetes 1.35 and later can turn on"),
        (COMPARING, 35, "", "needs the feature gate TaintTolerationComparisonOperators"),
        (COMPARING, 35, "TaintTolerationComparisonOperators=true", ""),
    ],
)
def test_the_gates_decide_which_rules_apply(raw, minor, gates, says):
    found = refusals(raw, minor, gates)
    assert says in found[0] if says else found == []
