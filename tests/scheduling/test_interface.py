"""A plugin that the framework has never heard of is all that a new rule takes."""

from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from kubedevice.model.meta import ObjectMeta
from kubedevice.scheduling.candidate import Change, FixKind
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.interface import Explanation, Plugin
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.plugins import PLUGINS, node_unschedulable
from kubedevice.simulation.headroom import growing, headroom
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.explainer import Explainer
from tests.support.manifests import node, place, pod, scenario_of


class ZoneSpread(Plugin):
    """A node that it refuses is fine again once the other zones have caught up."""

    @staticmethod
    def sign(pod, claims):
        return pod.metadata.labels

    def pre_filter(self):
        self.pods = Counter()
        for each in self.snapshot.nodes.values():
            self.pods[each.node.metadata.labels["zone"]] += len(each.pods)

    def filter(self, node):
        is_ahead = self.pods[node.node.metadata.labels["zone"]] > min(self.pods.values())
        return Status("zone is ahead", resolvable=True) if is_ahead and self.candidate.pod.metadata.labels else None

    def explain(self, node):
        fix = Change(
            "do not spread",
            lambda candidate: candidate._replace(pod=replace(candidate.pod, metadata=ObjectMeta("p"))),
            FixKind.SCHEDULE_ANYWAY,
        )
        yield Explanation("spread", None, "its zone has more pods than another", [fix])


class PreferBusy(Plugin):
    """Its scores rise as pods are added."""

    @staticmethod
    def sign(pod, claims):
        return None

    def score(self, node):
        return 40 * len(node.pods) + 30 * (node.name == "b")


def planner_with(plugin, *objects):
    planner = Planner(scenario_of(*objects))
    planner.framework = Framework(planner.snapshot, plugins=(*PLUGINS, plugin))
    return planner


def zones(room):
    return [
        node("a", labels={"zone": "x"}),
        node("b", labels={"zone": "x"}),
        node("c", room={"pods": room}, labels={"zone": "y"}),
    ]


def spreading(count):
    return [pod(f"p{i}", meta={"labels": {"spread": "yes"}}) for i in range(count)]


def test_a_refusal_that_can_pass_is_not_cached():
    planner = planner_with(ZoneSpread, *zones("9"), *spreading(6))
    assert [place(planner, each).node for each in planner.scenario.pods] == ["a", "c", "b", "c", "a", "c"]


def test_pods_with_another_signature_do_not_share_its_answers():
    planner = planner_with(ZoneSpread, *zones("0"), *spreading(2), pod("free"))
    assert [place(planner, each).node for each in planner.scenario.pods] == ["a", "", "b"]


def test_why_has_its_reason_and_tries_its_fix():
    planner = planner_with(ZoneSpread, *zones("0"), *spreading(2))
    first, second = planner.scenario.pods
    place(planner, first)
    outcome = planner.decide(second)
    assert outcome.message == "0/3 nodes are available: 1 Too many pods, 2 zone is ahead"
    reasons = {each.code: each for each in Explainer(planner.framework, planner).reasons(second, outcome)}
    assert (reasons["spread"].nodes, reasons["spread"].fixes) == (("a", "b"), ("do not spread (fits on a)",))


def test_headroom_counts_it():
    planner = planner_with(ZoneSpread, *zones("2"), *spreading(1))
    [wanted] = planner.scenario.pods
    assert headroom(planner, *growing([wanted]), lambda: None).more == 5


@pytest.mark.parametrize(("elsewhere", "chosen"), [(0, "b"), (2, "a")])
def test_a_score_that_can_rise_is_not_cached(elsewhere, chosen):
    planner = planner_with(PreferBusy, node("a"), node("b"), *(pod(name) for name in "pqr"))
    asking, *others = planner.scenario.pods
    assert planner.decide(asking).node == "b"
    for each in others[:elsewhere]:
        planner.snapshot.add_pod(each, "a")
    assert planner.decide(asking).node == chosen


def test_the_docs_show_a_real_plugin():
    source = Path(node_unschedulable.__file__).read_text()
    page = Path(__file__).parents[2].joinpath("docs/internals/scheduler.md").read_text()
    assert source[source.index("CORDON =") :] in page


def test_a_filter_needs_no_explanation_of_its_own():
    class Terse(ZoneSpread):
        explain = Plugin.explain

    planner = planner_with(Terse, *zones("0"), *spreading(2))
    first, second = planner.scenario.pods
    place(planner, first)
    reasons = Explainer(planner.framework, planner).reasons(second, planner.decide(second))
    assert ("filter", "Terse: zone is ahead") in [(each.code, each.message) for each in reasons]
    assert headroom(planner, *growing([second]), lambda: None).more == 0
