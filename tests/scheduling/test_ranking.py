"""What the scheduler remembers from pod to pod, and its shortcuts over sets of nodes, must change no answer."""

from dataclasses import replace

import pytest

import kubedevice
from kubedevice.model.configuration import UNNAMED
from kubedevice.model.releases import RELEASES
from kubedevice.scheduling.outcome import NodeFit
from kubedevice.scheduling.preemption import DisruptionBudgets, _dry_run
from kubedevice.simulation.planner import Planner
from tests.support.manifests import scenario_of
from tests.support.random_placement import RandomCluster, constants, scheduler_config
from tests.support.scheduling import plugin_scores, pod_info_of, profiles_of

SEEDS = range(12)


def cluster_with_pods(seed):
    """Some pods run, wherever the dice put them, and more are new."""
    dice = RandomCluster(seed)
    running = [dice.pod() for _ in range(2 * len(dice.nodes))]
    for each in running:
        spec = {key: value for key, value in each["spec"].items() if key not in ("resourceClaims", "volumes")}
        each |= {"spec": spec | {"nodeName": dice.choice(dice.nodes)["metadata"]["name"]}, "status": dice.started()}
    return [*constants(), *dice.objects, *running, *(dice.pod() for _ in range(25))]


def take_turn(planner, pod, outcome):
    if outcome.victims:
        planner.snapshot.shared(DisruptionBudgets)  # it counts from the time before any eviction
    if outcome.node:
        planner.commit(pod, outcome)
    else:
        planner.leave_pending(pod)


def turns(planner):
    """Each pod with its outcome, before that takes effect."""
    for pod in planner.scenario.turns():
        yield pod, (outcome := planner.decide(pod))
        take_turn(planner, pod, outcome)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sequence_is_planned_as_each_of_its_pods_would_be_afresh(seed):
    objects, config = cluster_with_pods(seed), scheduler_config(seed)
    scenario = replace(scenario_of(*objects), configuration=replace(UNNAMED, release=RELEASES[34]))
    profiles, history = profiles_of(config), []
    for pod, outcome in turns(Planner(scenario, profiles=profiles)):
        if not pod.spec.node_name:
            fresh = Planner(scenario, profiles=profiles)
            for each in history:
                take_turn(fresh, *each)
            assert outcome == fresh.decide(pod), pod.name
        history.append((pod, outcome))
    expected = {pod.name: (outcome.node, sorted(x.full_name for x in outcome.victims)) for pod, outcome in history}
    victims = {each.name for _, outcome in history for each in outcome.victims}
    for each in kubedevice.plan(objects, release="1.34", scheduler_config=config).to_dict()["pods"]:
        if each["name"] not in victims:
            assert (each.get("node") or "", sorted(each.get("preempts", []))) == expected[each["name"]]


def plain_preemption(planner, pod_info):
    """The node and the victims, from a dry run of every plugin on every node."""
    snapshot, pod = planner.snapshot, pod_info.pod
    if pod.spec.preemption_policy == "Never" or not pod_info.profile.preempts:
        return "", ()
    nodes = [x for x in snapshot.nodes.values() if (status := pod_info.filter(x)) and status.resolvable]
    nodes = [x for x in nodes if isinstance(pod_info.find_devices(x, planner.framework.budget), NodeFit)]
    options = [
        _dry_run(snapshot, x, pod.priority, lambda y: pod_info.pre_filter() or pod_info.filter(y)) for x in nodes
    ]
    return min(((cost, cost.node, victims) for cost, victims in filter(None, options)), default=(0, "", ()))[1:]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_choice_is_that_of_asking_every_plugin_about_every_node(seed):
    planner = Planner(scenario_of(*cluster_with_pods(seed)), profiles=profiles_of(scheduler_config(seed)))
    snapshot, tried = planner.snapshot, 0
    for written, outcome in turns(planner):
        if written.spec.node_name or not (outcome.node or outcome.misses):
            continue
        pod_info, tried = pod_info_of(planner, pod := planner.creation.admitted(written)[0]), tried + 1
        for plugin in pod_info.filters:
            refusals = list(plugin.refusals(snapshot.all_nodes))
            for node in snapshot.nodes.values():
                assert plugin.filter(node) == next((status for nodes, status in refusals if nodes & node.bit), None)
        if scores := plugin_scores(planner, pod):
            expected = min(scores, key=lambda x: (-sum(scores[x].values()), len(snapshot.nodes[x].pods), x)), ()
        else:
            expected = plain_preemption(planner, pod_info)
        assert (outcome.node, outcome.victims) == expected, pod.name
    assert tried


@pytest.mark.parametrize("seed", SEEDS)
def test_an_outline_has_all_of_an_explanation_but_its_words(seed):
    planner = Planner(scenario_of(*cluster_with_pods(seed)))
    for written, outcome in turns(planner):
        if not written.spec.node_name and (outcome.node or outcome.misses):
            filters = pod_info_of(planner, planner.creation.admitted(written)[0]).filters
            for plugin, node in ((x, y) for x in filters for y in planner.snapshot.nodes.values() if x.filter(y)):
                outline, full = (
                    [x._replace(message="", fixes=[]) for x in f(node)] for f in (plugin.outline, plugin.explain)
                )
                assert outline == full
