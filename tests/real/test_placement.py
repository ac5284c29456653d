"""Holds `plan` against a real kube-scheduler, pod by pod, on seeded clusters. Run it inside tools/realcluster.

kube-scheduler draws among the best nodes, so each pod is planned on the cluster as it then really is. The verdict, the
nodes that fit, each plugin's score for each of them and the victims must agree, and our node must be among the best.
PLACEMENT_CLUSTERS sets how many clusters there are, and PLACEMENT_SEED the first seed, which also draws the profiles.
"""

import json
import os
import re
import subprocess
from collections import Counter
from copy import deepcopy
from typing import NamedTuple

import pytest

import kubedevice
from kubedevice.model.codec import from_json
from kubedevice.model.labels import LabelSelector
from tests.support.manifests import as_json
from tests.support.random_placement import NAMESPACES, PRIORITIES, RandomCluster, constants, scheduler_config
from tests.support.raw_api import raw_api, root_of
from tests.support.scheduling import planner_of, plugin_scores, profiles_of
from tests.support.waiting import eventually_sync

pytestmark = pytest.mark.real

FIRST_SEED, CLUSTERS = int(os.environ.get("PLACEMENT_SEED", 0)), int(os.environ.get("PLACEMENT_CLUSTERS", 3))
PODS_A_CLUSTER = 25
CONFIG = scheduler_config(FIRST_SEED)
PROFILES = profiles_of(CONFIG)
GATED = {"schedulingGates": [{"name": "example.com/turn"}]}
POD, CLAIM, REPLICA_SET = ("v1", "Pod"), ("resource.k8s.io/v1", "ResourceClaim"), ("apps/v1", "ReplicaSet")


class Answer(NamedTuple):
    nodes: list[str]
    """The best. There are none if the pod is refused."""
    victims: list[str] = []
    scores: dict[str, dict[str, int]] = {}
    message: str = ""


def full_name(obj):
    return "{namespace}/{name}".format(**obj["metadata"])


def collection(api_version, kind, namespace=None):
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root_of(api_version)}{scope}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"


def address(obj):
    return f"{collection(obj['apiVersion'], obj['kind'], obj['metadata'].get('namespace'))}/{obj['metadata']['name']}"


def is_owner(owner, obj):
    return any(each["uid"] == owner["metadata"]["uid"] for each in obj["metadata"].get("ownerReferences", []))


def of_kind(kind, objects):
    return [each for each in objects if each["kind"] == kind]


def is_nominated(pod):
    return "nominatedNodeName" in pod.get("status", {})


def replicas_of(workload, pods):
    name = workload["spec"]["template"]["metadata"]["labels"]["workload"]
    return [each for each in pods if each["metadata"].get("labels", {}).get("workload") == name]


def is_healthy(pod):
    conditions = [(each["type"], each["status"]) for each in pod["status"].get("conditions", [])]
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]


def lags(obj, pods):
    """Whether the object's controller has yet to act on those pods."""
    status, namespace = obj.get("status", {}), obj["metadata"].get("namespace")
    pods = [each for each in pods if each["metadata"]["namespace"] == namespace]
    match obj["kind"]:
        case "ResourceClaim":
            return not any(is_owner(each, obj) for each in pods)
        case "PersistentVolume":
            return status["phase"] == "Pending"
        case "ResourceQuota":
            return status.get("used", {}).get("pods") != str(len(pods))
        case "PodDisruptionBudget":
            selector = from_json(LabelSelector, obj["spec"]["selector"])
            healthy = sum(is_healthy(x) and selector.matches(x["metadata"].get("labels", {})) for x in pods)
            return "observedGeneration" not in status or status["currentHealthy"] != healthy
    return False


def until(condition):
    return eventually_sync(condition, timeout=30)


class Cluster:
    """The real API server, and the log of a kube-scheduler that has our profiles."""

    def __init__(self, call, log):
        self._call, self.log = call, log

    def try_create(self, obj):
        status, reply = self._call("POST", address(obj).rpartition("/")[0] + "?fieldValidation=Strict", obj)
        assert status in (201, 403, 422), reply
        return reply

    def create(self, obj):
        reply = self.try_create(obj)
        assert reply["kind"] == obj["kind"], reply["message"]
        return reply

    def get(self, obj):
        return self._call("GET", address(obj))[1]

    def list(self, api_version, kind):
        items = self._call("GET", collection(api_version, kind))[1]["items"]
        for each in items:
            each["metadata"].pop("managedFields", None)
        return [{"apiVersion": api_version, "kind": kind} | each for each in items]

    def patch(self, obj, **fields):
        path = address(obj) + "/status" * ("status" in fields)
        status, reply = self._call("PATCH", path, fields, "application/merge-patch+json")
        assert status == 200, reply

    def terminate(self, pod):
        """With no kubelet, it stays on its node."""
        self._call("DELETE", address(pod))

    def remove(self, obj):
        if self._call("DELETE", address(obj) + "?gracePeriodSeconds=0")[1].get("metadata", {}).get("finalizers"):
            self._call("PATCH", address(obj), {"metadata": {"finalizers": None}}, "application/merge-patch+json")

    def wait_for_log(self, pattern):
        """What has been logged since the last call, once that has the pattern."""
        parts = []
        until(lambda: parts.append(self.log.read()) or re.search(pattern, "".join(parts)))
        return "".join(parts)

    def decision(self, pod):
        name = re.escape(full_name(pod))
        ends = f'"(Successfully bound pod to node|Unable to schedule pod; no fit; waiting)" .*pod="{name}".*\n'
        log = self.wait_for_log(ends)
        line = re.search(ends, log)[0]
        if target := re.search(f'preemption is determined" .*node="(\\S+)" pod="{name}"', log):
            if not re.search(finished := f'Preemption finished completely" .*preemptor="{name}"', log):
                log += self.wait_for_log(finished)
            return Answer([target[1]], sorted(set(re.findall(f'preemptor="{name}" victim="(\\S+)"', log))))
        if "Successfully" not in line:
            return Answer([], message=line.strip())
        scores = {re.search(r' node="(\S+)"', line)[1]: {}}
        for plugin, node, score in re.findall(f'pod="{name}" plugin="(\\w+)" node="(\\S+)" score=(\\d+)', log):
            scores.setdefault(node, {}).update({plugin: int(score)} if int(score) else {})
        best = max(sum(each.values()) for each in scores.values())
        return Answer([node for node, each in scores.items() if sum(each.values()) == best], scores=scores)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduler")
    connection = {"kubeconfig": os.environ["KUBECONFIG"], "qps": 5000, "burst": 5000}
    config = CONFIG | {"clientConnection": connection, "leaderElection": {"leaderElect": False}}
    (folder / "config.json").write_text(json.dumps(config))
    verbosity = "--vmodule=schedule_one=10,preemption=2,eventhandlers=3"
    command = ["kube-scheduler", "--config", folder / "config.json", "--secure-port=0", verbosity]
    with (
        (folder / "log").open("w") as written,
        (folder / "log").open() as log,
        subprocess.Popen(command, stderr=written) as scheduler,
        raw_api() as call,
    ):
        try:
            cluster = Cluster(call, log)
            for each in constants():
                cluster.create(each)
            for name in NAMESPACES:
                until(lambda name=name: call("GET", f"/api/v1/namespaces/{name}/serviceaccounts/default")[0] == 200)
            yield cluster
        finally:
            scheduler.kill()


@pytest.fixture(scope="module")
def tally(pytestconfig):
    yield (counts := Counter())
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\n{counts.total()} pods agree: {dict(counts)}")


class Trial:
    """One seeded cluster on the real one. Pods that wait for their turn have a scheduling gate."""

    def __init__(self, cluster, seed, folder):
        self.cluster, self.dice, self.folder = cluster, RandomCluster(seed), folder
        self.constants = [cluster.get(each) for each in constants()]
        self.kinds = {(each["apiVersion"], each["kind"]) for each in self.dice.objects} | {POD, CLAIM, REPLICA_SET}
        self.kinds |= {(each["apiVersion"], each["kind"]) for each in self.dice.workloads}
        self.differences = []

    def set_up(self):
        for each in sorted(self.dice.objects, key=lambda each: each["kind"] == "Node"):
            self.cluster.create(each)
        self.cluster.wait_for_log(f'Add event for node" .*node="{self.dice.nodes[-1]["metadata"]["name"]}"')

    def tear_down(self):
        order = ["Deployment", "StatefulSet", "ReplicaSet", "Pod"]
        for kind in sorted(self.kinds, key=lambda each: (*order, each[1]).index(each[1])):
            for each in self.cluster.list(*kind):
                if each["metadata"]["name"] != "kubernetes":
                    self.cluster.remove(each)

    def state(self):
        """The cluster's objects, once its controllers have caught up, as if the gated pods were not wanted yet."""
        found = []

        def is_settled():
            found[:] = [each for kind in sorted(self.kinds) for each in self.cluster.list(*kind)]
            lagging = [each for each in found if lags(each, of_kind("Pod", found))]
            # For a pod that has several budgets, the controller updates only one, unless the others change.
            for each in of_kind("PodDisruptionBudget", lagging):
                self.cluster.patch(each, metadata={"annotations": {"seen": each["metadata"]["resourceVersion"]}})
            return not lagging

        until(is_settled)
        gated = [x for x in of_kind("Pod", found) if "nodeName" not in x["spec"] and not is_nominated(x)]
        found = [x for x in found if x not in gated and not any(is_owner(pod, x) for pod in gated)]
        for each in found:
            if "replicas" in each.get("spec", {}):
                del each["spec"]["template"]["spec"]["schedulingGates"]
                each["spec"]["replicas"] = len(replicas_of(each, of_kind("Pod", found)))
        return [*self.constants, *found]

    def _clear_for(self, spec):
        """Removes the terminating pods that a pod with a hard spread might preempt.

        kube-scheduler takes such a victim off a count that never had it, and finds only later that this did not help.
        """
        profile = next(each for each in CONFIG["profiles"] if each["schedulerName"] == spec["schedulerName"])
        priority = PRIORITIES.get(spec.get("priorityClassName"), 0)
        for each in self.cluster.list(*POD) if "DoNotSchedule" in json.dumps([spec, profile]) else ():
            if "deletionTimestamp" in each["metadata"] and each["spec"]["priority"] < priority:
                self.cluster.remove(each)

    def place_pod(self, written):
        self._clear_for(written["spec"])
        state = self.state()
        stored = self.cluster.try_create(written)
        if stored["kind"] == "Status":
            return self._compare([*state, written], None, Answer([], message=stored["message"]))
        return self._follow(state, [*state, written], stored)

    def place_replica(self, workload):
        """Scales the workload up by one. We are given the workload, and have to make the pod as its controller does."""
        self._clear_for(workload["spec"]["template"]["spec"])
        state, name = self.state(), workload["metadata"]["name"]
        asked = deepcopy(state)
        scaled = next((each for each in asked if each["metadata"]["name"] == name), None)
        if scaled:
            scaled["spec"]["replicas"] += 1
            self.cluster.patch(workload, spec={"replicas": scaled["spec"]["replicas"]})
        else:
            asked.append(scaled := deepcopy(workload))
            scaled["spec"]["replicas"] = 1
            gated = deepcopy(scaled)
            gated["spec"]["template"]["spec"] |= GATED
            self.cluster.create(gated)

        def waiting():
            now, pods = self.cluster.get(workload), replicas_of(workload, self.cluster.list(*POD))
            is_seen = now["status"].get("observedGeneration") == now["metadata"]["generation"]
            is_scaled = is_seen and len(pods) == scaled["spec"]["replicas"]
            return is_scaled and next(each for each in pods if "nodeName" not in each["spec"])

        stored, state = until(waiting), self.state()
        self.cluster.patch(stored, spec={"schedulingGates": None})
        del stored["spec"]["schedulingGates"]
        return self._follow(state, asked, stored | {"status": {}})

    def _follow(self, state, asked, stored):
        real = self.cluster.decision(stored)
        if real.scores:
            self.cluster.patch(stored, status=self.dice.started())
        else:
            self.cluster.remove(stored)
        gone = [each for each in of_kind("Pod", state) if full_name(each) in real.victims]
        for each in of_kind("StatefulSet", state):
            if replicas_of(each, gone):  # it starts over, since it cannot be scaled to leave a gap
                gone += replicas_of(each, of_kind("Pod", state))
        for each in {full_name(pod): pod for pod in gone}.values():
            self.cluster.remove(each)
        return self._compare(asked, [*state, stored], real)

    def _compare(self, asked, admitted, real):
        """`asked` has the pod as it was written, and `admitted` as it was stored. Returns what became of it."""
        if admitted:
            planner = planner_of(admitted, PROFILES)
            pod = next(each for each in planner.scenario.pods if each.full_name == full_name(admitted[-1]))
            outcome, scores = planner.decide(pod), plugin_scores(planner, pod)
            scores = scores if len(scores) > 1 else {name: {} for name in scores}  # a single node is not scored
            for name in sorted({*scores, *real.scores}):
                if scores.get(name) != real.scores.get(name):
                    self._differs(admitted, f"{name} scores {real.scores.get(name)}", scores.get(name))
                    break
            self._judge(admitted, real, outcome.verdict, outcome.node, [each.full_name for each in outcome.victims])
        # `plan` answers for the time when the nominated pods have had their turn.
        if not any(map(is_nominated, asked)):
            bound = {full_name(each) for each in of_kind("Pod", asked) if "nodeName" in each["spec"]}
            pods = kubedevice.plan(asked, release="1.34", scheduler_config=CONFIG).to_dict()["pods"]
            [new] = [each for each in pods if "{namespace}/{name}".format(**each) not in bound]
            self._judge(asked, real, new["verdict"], new.get("node"), new.get("preempts", []))
        return "preempt" if real.victims else "bound" if real.nodes else "pending" if admitted else "not admitted"

    def _judge(self, objects, real, verdict, node, victims):
        agrees = verdict == "fits" and node in real.nodes if real.nodes else verdict == "does-not-fit"
        if not agrees or sorted(victims) != real.victims:
            self._differs(objects, real.message or f"{real.nodes} {real.victims}", f"{verdict} {node} {victims}")

    def _differs(self, objects, real, ours):
        (path := self.folder / f"{len(self.differences)}.json").write_text(as_json(objects))
        self.differences.append(f"{path}\n  real: {real}\n  ours: {ours}")

    def disturb(self):
        """Perhaps ends or resizes a running pod, or nominates a new one, or withdraws one that is."""
        dice, cluster = self.dice, self.cluster
        pods = [
            x
            for x in cluster.list(*POD)
            if x["metadata"]["namespace"] != "limited" and "ownerReferences" not in x["metadata"]
        ]
        for each in pods:
            if is_nominated(each) and dice.chance(0.4):
                cluster.remove(each)
        if running := [x for x in pods if "nodeName" in x["spec"] and not x["spec"].get("resources")]:
            if dice.chance(0.08):
                cluster.terminate(dice.choice(running))
            if dice.chance(0.15):
                cluster.patch(pod := dice.choice(running), status=dice.resizing(pod))
        if dice.chance(0.08) and (pod := dice.pod())["metadata"]["namespace"] != "limited":
            pod["spec"] = {k: v for k, v in pod["spec"].items() if k not in ("resourceClaims", "volumes")} | GATED
            cluster.patch(
                cluster.create(pod), status={"nominatedNodeName": dice.choice(dice.nodes)["metadata"]["name"]}
            )


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + CLUSTERS))
def test_the_real_scheduler_agrees(cluster, tally, tmp_path, seed):
    trial, outcomes = Trial(cluster, seed, tmp_path), []
    dice = trial.dice
    try:
        trial.set_up()
        while len(outcomes) < PODS_A_CLUSTER:
            trial.disturb()
            if dice.workloads and dice.chance(0.25):
                outcomes.append(trial.place_replica(dice.choice(dice.workloads)))
                continue
            outcomes.append(trial.place_pod(pod := dice.pod()))
            if outcomes[-1] == "preempt":  # its victims are gone now
                pod["metadata"]["name"] += "-again"
                outcomes.append(trial.place_pod(pod))
    finally:
        trial.tear_down()
    if trial.differences:
        pytest.fail("\n".join(trial.differences), pytrace=False)
    tally.update(outcomes)
