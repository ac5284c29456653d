"""Writes the steps of `--make-room` as commands for a POSIX shell."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from urllib.parse import quote

from kubedevice.analysis.answers import Action, Step
from kubedevice.model.core import Pod
from kubedevice.model.names import stable_uid
from kubedevice.scheduling.claims import owns
from kubedevice.scheduling.snapshot import NodeSet, union
from kubedevice.simulation.make_room.cluster import Cluster
from kubedevice.simulation.make_room.movable import Group, Movable
from kubedevice.simulation.make_room.steering import Stage, Steering
from kubedevice.simulation.workloads import JOB_LABELS, TEMPLATE_HASH

TAINT_KEY = "kubedevice.io/make-room"
_TIMEOUT = "--timeout=10m"
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_OWNER_LABELS = ("statefulset.kubernetes.io/pod-name", TEMPLATE_HASH, *reversed(JOB_LABELS))
"""Each selects a pod's replacement, whatever labels the pod itself has been given since it was created."""


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _selector(pod: Pod) -> tuple[tuple[str, str], ...]:
    labels = pod.metadata.labels
    return next((((key, labels[key]),) for key in _OWNER_LABELS if key in labels), tuple(sorted(labels.items())))


class Script:
    """Give it each stage in turn, once that stage's move has been made in the cluster."""

    def __init__(self, cluster: Cluster, movable: Movable, steering: Steering, kubectl: Sequence[str]) -> None:
        self._snapshot, self._scenario, self._movable = cluster.snapshot, cluster.planner.scenario, movable
        self._cluster, self._kubectl, self._left = cluster, kubectl, list(steering.stages)
        self._guarded = steering.guarded | union(each.opened for each in self._left if each.is_contested)
        self._untouched = union(each.bit for each in self._snapshot.nodes.values() if each.node.spec.unschedulable)
        """Somebody else has cordoned those."""
        # A toleration outlasts the steps, and must not let its pod into the room that later ones make.
        self._value = stable_uid(*(pod.metadata.uid for each in self._left for pod in each.pods))[:8]
        self._toleration = {"key": TAINT_KEY, "value": self._value, "effect": "NoSchedule"}
        self._steps: list[Step] = []
        self._cordoned = self._tainted = 0
        self._creating: list[str] = []
        """What is to be created next."""
        self._cordon(self._guarded | (self._left[0].closed if self._left[0].move else 0))
        for node in self._snapshot.nodes_in(steering.coveted):
            selector = f"spec.nodeName={node.name},{_UNFINISHED}"
            pods = self._command("get", "pods", "-A", "--field-selector", selector, "-o", "name")
            self._steps.append(Step("check", f'[ "$({pods} | wc -l)" -le {len(node.pods)} ]'))

    def add(self, stage: Stage) -> None:
        self._left.pop(0)
        awaited = union(each.opened for each in self._left if each.opened > 0)
        held = self._tainted | stage.opened
        self._cordon(stage.closed | (self._guarded & awaited & ~held))
        if stage.move:
            self._move(stage, stage.move.group, stage.move.to.bit)
        else:
            is_over = not any(each.closed or each.is_contested for each in (stage, *self._left))
            self._open(-1 if is_over and not self._guarded & ~stage.opened else stage.opened, stage.is_contested)
            self._arrive(stage)

    def finished(self) -> tuple[Step, ...]:
        self._open(-1, is_contested=False)
        self._create(goes_on=False)
        return tuple(self._steps)

    def _command(self, *words: str) -> str:
        return shlex.join([*self._kubectl, *words])

    def _run(self, action: Action, command: str) -> None:
        self._create(goes_on=True)
        self._steps.append(Step(action, command))

    def _on_nodes(self, action: Action, nodes: NodeSet, before: Sequence[str], after: Sequence[str] = ()) -> None:
        if names := [node.name for node in self._snapshot.nodes_in(nodes)]:
            self._run(action, self._command(*before, *names, *after))

    def _cordon(self, nodes: NodeSet) -> None:
        self._on_nodes("cordon", new := nodes & ~self._cordoned & ~self._untouched, ["cordon"])
        self._cordoned |= new

    def _open(self, nodes: NodeSet, is_contested: bool) -> None:
        """Opens the nodes to all pods, or only to those with the toleration."""
        if is_contested:
            self._on_nodes(
                "taint", nodes & ~self._tainted, ["taint", "nodes"], [f"{TAINT_KEY}={self._value}:NoSchedule"]
            )
            self._tainted |= nodes
        else:
            self._on_nodes("untaint", nodes & self._tainted, ["taint", "nodes"], [f"{TAINT_KEY}:NoSchedule-"])
            self._tainted &= ~nodes
        self._on_nodes("uncordon", nodes & self._cordoned, ["uncordon"])
        self._cordoned &= ~nodes

    def _move(self, stage: Stage, group: Group, to: NodeSet) -> None:
        """A replacement may be created while its pod is still ending, so its own node opens only once that has gone."""
        stays = to == group.node.bit
        if stays:
            self._cordon(to)
        else:
            self._open(stage.opened, stage.is_contested)
        for pod in group.pods:
            self._evict(pod)
        self._await_departure(group, stays)
        if stays:
            self._open(stage.opened, stage.is_contested)
        namespace = group.pods[0].namespace
        for selector, number in Counter(map(_selector, group.pods)).items() if stage.is_contested else ():
            unbound = self._listing(namespace, selector, "spec.nodeName=")
            self._await(unbound, number)
            self._run("tolerate", f"{unbound} | xargs {self._patch(group.pods[0])}")
        node = "" if stage.is_free else next(self._snapshot.nodes_in(to)).name
        for selector in dict.fromkeys(map(_selector, group.pods)):
            bound = self._listing(namespace, selector, f"spec.nodeName={node}" if node else "spec.nodeName!=")
            self._await(bound, self._count(namespace, selector, node))

    def _evict(self, pod: Pod) -> None:
        """Through the Eviction API, which honours budgets. It refuses another pod that has the name by then."""
        body: dict[str, object] = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        if pod.metadata.resource_version and pod.metadata.uid != stable_uid("Pod", *pod.key):
            body["deleteOptions"] = {"preconditions": {"uid": pod.metadata.uid}}
        path = f"/api/v1/namespaces/{quote(pod.namespace, '')}/pods/{quote(pod.name, '')}/eviction"
        create = self._command("create", "--raw", path, "-f", "-")
        self._run("evict", f"printf %s {shlex.quote(_compact(body))} | {create}")

    def _await_departure(self, group: Group, stays: bool) -> None:
        for pod in group.pods:
            # A StatefulSet's replacement has the same name.
            selector = f"metadata.name={pod.name},spec.nodeName={group.node.name}"
            self._wait("delete", pod.namespace, ["pods", "--field-selector", selector])
        for claim in map(self._snapshot.claims.__getitem__, self._movable.claims_freed_by(group)):
            if any(owns(pod, claim) for pod in group.pods):
                self._wait("delete", claim.namespace, [f"resourceclaim/{claim.name}"])
            elif stays:
                words = "get", f"resourceclaim/{claim.name}", "-n", claim.namespace, "-o"
                allocation = self._command(*words, "jsonpath={.status.allocation}")
                self._run("wait", f'while [ -n "$({allocation})" ]; do sleep 1; done')

    def _wait(self, condition: str, namespace: str, objects: Iterable[str]) -> None:
        self._run("wait", self._command("wait", f"--for={condition}", "-n", namespace, *objects, _TIMEOUT))

    def _listing(self, namespace: str, selector: Sequence[tuple[str, str]], fields: str) -> str:
        labels = ["-l", ",".join(map("=".join, selector))] if selector else []
        return self._command("get", "pods", "-n", namespace, *labels, "--field-selector", fields, "-o", "name")

    def _await(self, listing: str, number: int) -> None:
        self._run("wait", f'until [ "$({listing} | wc -l)" -ge {number} ]; do sleep 1; done')

    @cached_property
    def _by_namespace(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in (*self._scenario.pods, *self._scenario.ended):
            found[pod.namespace].append(pod)
        return found

    def _count(self, namespace: str, selector: Sequence[tuple[str, str]], node: str) -> int:
        """How many of the pods that it selects are bound by now: to the node, or without one to any."""
        pods = (x for x in self._by_namespace[namespace] if x.metadata.labels.items() >= set(selector))
        nodes = self._snapshot.node_of
        homes = (
            nodes[x.key].name if x.key in nodes else x.spec.node_name for x in pods if not x.metadata.deletion_timestamp
        )
        return sum(each == node if node else bool(each) for each in homes)

    def _patch(self, pod: Pod, *names: str) -> str:
        """A pod has tolerations unless its cluster runs without the admission plugin that adds two."""
        if pod.spec.tolerations or not pod.metadata.resource_version:
            patch: dict[str, object] = {"op": "add", "path": "/spec/tolerations/-", "value": self._toleration}
        else:
            patch = {"op": "add", "path": "/spec/tolerations", "value": [self._toleration]}
        return self._command("patch", "-n", pod.namespace, "--type=json", "-p", _compact([patch]), *names)

    def _arrive(self, stage: Stage) -> None:
        scenario = self._scenario
        stored = [pod for pod in stage.pods if pod.metadata.resource_version]
        bare = [pod for pod in stage.pods if not pod.metadata.resource_version and pod.key not in scenario.made_by]
        owners = dict.fromkeys(scenario.top_of(x) for pod in stage.pods if (x := scenario.made_by.get(pod.key)))
        names = [f"the {kind} {namespace}/{name}" for kind, namespace, name in owners]
        names += (f"the Pod {pod.full_name}" for pod in bare)
        if not (names and stage.is_contested):
            self._creating += names
        elif owners or any(map(self._cluster.gang_of, bare)):  # a queue reads tolerations before any patch could come
            toleration = f'{{key: {TAINT_KEY}, value: "{self._value}", effect: NoSchedule}}'
            self._creating.append(f"{' and '.join(names)} with the toleration {toleration} in each pod's spec")
        else:
            self._create(goes_on=True)
            self._steps.append(Step("create", message=f"create {' and '.join(names)}"))
            stored += bare
        for pod in stored if stage.is_contested else ():
            self._run("tolerate", self._patch(pod, f"pod/{pod.name}"))
        for namespace in dict.fromkeys(pod.namespace for pod in stored):
            self._wait(
                "condition=PodScheduled", namespace, (f"pod/{x.name}" for x in stored if x.namespace == namespace)
            )

    def _create(self, goes_on: bool) -> None:
        """We do not know how the manifests are applied, so this step is in words."""
        if self._creating:
            message = f"create {', then '.join(self._creating)}" + ", and go on once each pod has a node" * goes_on
            self._steps.append(Step("create", message=message))
            self._creating = []


def script_lines(steps: Iterable[Step]) -> Iterator[str]:
    """The steps as an operator can paste them, with an empty line before each part."""
    for is_command, run in groupby(steps, lambda each: bool(each.command)):
        if is_command:
            # In a subshell, a command that fails stops the rest and leaves the terminal open.
            yield from ("", "(", "  set -e", *("  " + each.command for each in run), ")")
        else:
            yield from (line for each in run for line in ("", f"Then {each.message}."))
