import pytest

import kubedevice
from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.scheduling.candidate import Candidate
from kubedevice.simulation.planner import Planner
from tests.scheduling.storage_score_cases import SCORES
from tests.scheduling.volume_cases import CASES
from tests.support.manifests import place, scenario_of
from tests.support.scheduling import scores_of
from tests.support.storage import csi_driver, csi_node, nodes, pair, user


@pytest.mark.parametrize("name", CASES)
def test_we_answer_as_the_real_scheduler_does(name):
    case = CASES[name]
    planner = Planner(scenario_of(*case.objects))
    *running, new = planner.scenario.turns()
    for each in running:
        place(planner, each)
    outcome = planner.decide(new)
    assert outcome.verdict == ("fits" if case.nodes else "does-not-fit"), outcome.message
    assert case.says in outcome.message
    assert tuple(each.name for each in outcome.victims) == case.victims
    pod_info = planner.framework.pod_info(Candidate.of(new, {}))
    if not case.victims and not pod_info.pre_filter():
        infos = planner.snapshot.nodes.values()
        assert "".join(each.name for each in infos if not pod_info.filter(each)) == case.nodes
        assert "".join(each.name for each in infos if not pod_info.explain(each)) == case.nodes
    assert outcome.node in case.nodes
    claims = {each.name: each for each in outcome.updates if isinstance(each, PersistentVolumeClaim)}
    assert {each: claims[each].spec.volume_name for each in case.bound} == case.bound


@pytest.mark.parametrize(("objects", "scores"), SCORES.values(), ids=SCORES)
def test_storage_is_scored(objects, scores):
    assert scores_of("VolumeBinding", *nodes(), *objects) == scores


@pytest.mark.parametrize(("release", "chosen"), [("1.36", "a"), ("1.37", "c")])
def test_storage_is_scored_by_default_from_1_37(release, chosen):
    assert kubedevice.plan(*nodes(), *SCORES["existing volumes"][0], release=release).pods[0].node == chosen


@pytest.mark.parametrize(
    ("release", "listed", "expected"),
    [
        ("1.37", [csi_node("b")], ("fits", "b", [])),
        ("1.36", [csi_node("b")], ("fits", "a", [])),
        ("1.37", [csi_node("b", driver="other.example.com")], ("does-not-fit", "", ["volume-driver"])),
        ("1.37", [], ("undecided", "", ["not-evaluated"])),
    ],
)
def test_a_driver_may_insist_on_being_on_the_node(release, listed, expected):
    driver = csi_driver() | {"spec": {"preventPodSchedulingIfMissing": True}}
    [pod] = kubedevice.plan(*nodes(), driver, *listed, *pair(), user("data"), release=release, explain=True).pods
    assert (pod.verdict, pod.node or "", [each.code for each in pod.reasons]) == expected
