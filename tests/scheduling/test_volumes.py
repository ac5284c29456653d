import pytest

from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.scheduling.candidate import Candidate
from kubedevice.simulation.planner import Planner
from tests.scheduling.volume_cases import CASES
from tests.support.manifests import place, scenario_of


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
        nodes = planner.snapshot.nodes.values()
        assert "".join(each.name for each in nodes if not pod_info.filter(each)) == case.nodes
        assert "".join(each.name for each in nodes if not pod_info.explain(each)) == case.nodes
    assert outcome.node in case.nodes
    claims = {each.name: each for each in outcome.updates if isinstance(each, PersistentVolumeClaim)}
    assert {each: claims[each].spec.volume_name for each in case.bound} == case.bound
