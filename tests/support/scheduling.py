"""Asks the scheduler's plugins about pods, one step at a time."""

import json
from collections import defaultdict
from dataclasses import replace

from kubedevice.analysis.scheduler_config import parse_scheduler_config
from kubedevice.manifests.files import InputFile
from kubedevice.model.configuration import UNNAMED
from kubedevice.model.releases import RELEASES
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.outcome import NodeFit
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER, Profile
from kubedevice.scheduling.snapshot import union
from kubedevice.simulation.planner import Planner
from tests.support.manifests import place, scenario_of


def profiles_of(config):
    """Those of a KubeSchedulerConfiguration, in Kubernetes 1.34."""
    return parse_scheduler_config(InputFile("config.json", json.dumps(config)), RELEASES[34]).profiles


def planner_of(objects, profiles=None, release=RELEASES[34]):
    """A planner that has placed the bound pods, and no other."""
    scenario = replace(scenario_of(*objects), configuration=replace(UNNAMED, release=release))
    planner = Planner(scenario, profiles=profiles)
    for pod in planner.scenario.turns():
        if pod.spec.node_name:
            place(planner, pod)
    return planner


def pod_info_of(planner, pod):
    return planner.framework.pod_info(Candidate.of(pod, planner.claims_of(pod)))


def plugin_scores(planner, pod):
    """For each node that fits, the weighted scores by plugin, as kube-scheduler logs them. Zeros are left out."""
    snapshot, pod_info = planner.snapshot, pod_info_of(planner, pod)
    nodes = [] if pod_info.pre_filter() else snapshot.nodes.values()
    fits = {x.bit: fit for x in nodes if isinstance(fit := pod_info.try_node(x, planner.framework.budget), NodeFit)}
    fitting, by_devices = union(fits), defaultdict(int)
    for bit, fit in fits.items():
        by_devices[pod_info.devices.score_of(fit)] |= bit
    found = {each.name: {} for each in snapshot.nodes_in(fitting)}
    for plugin, weight in pod_info.scorers if fitting else ():
        scores = plugin.normalize(by_devices) if plugin is pod_info.devices else plugin.scores(fitting)
        for score, having in scores.items():
            for node in snapshot.nodes_in(having if score else 0):
                found[node.name][type(plugin).__name__] = score * weight
    return found


def _asked(objects, profile):
    release = profile.pop("release", RELEASES[34])
    planner = planner_of(objects, {DEFAULT_SCHEDULER: Profile(**profile)}, release)
    return planner, next(each for each in planner.scenario.pods if each.name == "new")


def fitting(*objects, **profile):
    """The nodes on which the pod `new` fits without preempting, as in "a b"."""
    return " ".join(plugin_scores(*_asked(objects, profile)))


def scores_of(plugin, *objects, **profile):
    """The plugin's scores for the pod `new`, with its weight, in the order of the names of the nodes that fit."""
    return [each.get(plugin, 0) for each in plugin_scores(*_asked(objects, profile)).values()]


def outcome_of(*objects, **profile):
    """The decision on the pod `new`."""
    planner, pod = _asked(objects, profile)
    return planner.decide(pod)


def container(name="main", sidecar=False, image="busybox", ports=(), **requests):
    found = {"name": name, "image": image, "resources": {"requests": requests}, "ports": list(ports)}
    return found | ({"restartPolicy": "Always"} if sidecar else {})


def owned_by(kind, name="owner", api_version="apps/v1"):
    """Metadata that names a controller."""
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    return {"ownerReferences": [owner]}
