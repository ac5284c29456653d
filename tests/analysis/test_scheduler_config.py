import dataclasses
import json

import pytest

import kubedevice
from kubedevice.analysis.scheduler_config import parse_scheduler_config
from kubedevice.analysis.scheduler_config.plugin_sets import IN_TREE
from kubedevice.manifests.files import InputFile
from kubedevice.model.releases import DEFAULT_RELEASE
from kubedevice.scheduling.plugins import PLUGINS
from kubedevice.scheduling.profile import Profile
from tests.support.manifests import manifest, node, pod, pod_spec
from tests.support.scheduler_configs import (
    EXTENDER,
    REFUSED,
    TAKEN,
    ZONES,
    added_affinity,
    args,
    config,
    fit,
    plugins,
    spread,
)

NODES = [node("large", {"zone": "a"}), node("small", {"zone": "b"}, {"cpu": "4"})]
POD = pod("p", limits={"cpu": "1"})
PACKING = fit("MostAllocated", resources=[{"name": "cpu"}])
HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


def parse(document):
    text = document if isinstance(document, str) else json.dumps(document)
    return parse_scheduler_config(InputFile("c.yaml", text), DEFAULT_RELEASE)


@pytest.mark.parametrize("name", TAKEN)
def test_profiles(name):
    document, differences = TAKEN[name]
    profiles, warnings = parse(document)
    assert (list(profiles), warnings) == (["default-scheduler"], ())
    assert vars(profiles["default-scheduler"]) == vars(dataclasses.replace(Profile(), **differences))


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    document, words = REFUSED[name]
    with pytest.raises(kubedevice.InputError) as refusal:
        parse(document)
    assert str(refusal.value).startswith("c.yaml:1: ")
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "c.yaml:1: expected a mapping with apiVersion"),
        (HEADER + "profiles: [\n", "c.yaml:4: "),
        (HEADER + "parallelism: 1\nparallelism: 2\n", "c.yaml:4: .*twice"),
        (HEADER + "---\n" + HEADER, "c.yaml:5: .*another"),
        (
            HEADER
            + "profiles:\n- pluginConfig:\n  - name: InterPodAffinity\n    args:\n      hardPodAffinityWeight: x",
            r"c.yaml:7: profiles\[0\].pluginConfig\[0\].args.hardPodAffinityWeight: expected a whole number",
        ),
    ],
)
def test_a_mistake_has_its_line(text, error):
    with pytest.raises(kubedevice.InputError, match=error):
        parse(text)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (config(extenders=[EXTENDER]), "the extender http://127.0.0.1:1/gpu"),
        (plugins(multiPoint="Coscheduling", queueSort="-* Coscheduling"), "the plugin Coscheduling"),
        (plugins(score="NodeResourceFit"), 'did you mean "NodeResourcesFit"'),
        (plugins(multiPoint="-DynamicResources"), "DynamicResources disabled"),
        (plugins(preFilter="-NodePorts"), "NodePorts enabled at filter but not at preFilter"),
        (plugins(preScore="-*"), "TaintToleration enabled at score but not at preScore"),
        (plugins(preBind="-VolumeBinding"), "VolumeBinding enabled at filter but not at preBind"),
        (plugins(score="ImageLocality=-1"), "a negative weight"),
        (args("VolumeBinding", shape=[{"utilization": 0, "score": 0}]), "storage capacity"),
        (args("DynamicResources", filterTimeout="1ms"), "filterTimeout"),
    ],
)
def test_what_is_not_modelled_is_undecided(document, words):
    [found] = kubedevice.plan(NODES, POD, scheduler_config=document).pods
    assert found.verdict == "undecided"
    assert words in found.message


@pytest.mark.parametrize(
    ("document", "chosen"),
    [
        (config(), "large"),
        (PACKING, "small"),
        (added_affinity(key="zone", operator="In", values=["b"]), "small"),
    ],
)
def test_the_configuration_chooses_the_node(document, chosen):
    assert kubedevice.plan(NODES, POD, scheduler_config=document).pods[0].node == chosen


def test_disabling_all_scores_leaves_the_enabled_one():
    [profile] = parse(plugins(score="-* NodeResourcesFit=4")).profiles.values()
    assert {name: weight for name, weight in profile.weights.items() if weight} == {"NodeResourcesFit": 4}
    assert profile.weights["PodTopologySpread"] == 0


def test_default_constraints_bind_a_workloads_pods():
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod_spec(limits={"cpu": "3"})}
    spec = {"replicas": 4, "selector": {"matchLabels": {"app": "a"}}, "template": template}
    cluster = [node("large", {"zone": "a"}, {"cpu": "64"}), NODES[1], manifest("Deployment", "a", spec=spec)]
    assert kubedevice.plan(cluster).fits
    assert sum(each.fits for each in kubedevice.plan(cluster, scheduler_config=spread(ZONES)).pods) == 3


def test_each_pod_gets_the_profile_that_it_names():
    packing = PACKING["profiles"][0] | {"schedulerName": "pack"}
    document = config({"schedulerName": "default-scheduler"}, packing)
    pods = [pod(name, limits={"cpu": "1"}, schedulerName=name) for name in ("pack", "default-scheduler", "other")]
    found = kubedevice.plan(NODES, pods, scheduler_config=document).pods
    assert [each.node or each.verdict for each in found] == ["small", "large", "undecided"]


@pytest.mark.parametrize("document", [plugins(score="-NodeResourceFit"), args("NodeResourceFit")])
def test_a_name_without_effect_is_warned_of(document):
    [warning] = kubedevice.plan(NODES, POD, scheduler_config=document).warnings
    assert 'did you mean "NodeResourcesFit"' in warning


def test_every_plugin_can_be_configured():
    assert {each.__name__ for each in PLUGINS} <= IN_TREE.keys()
