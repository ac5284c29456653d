"""Writes each step of `--make-room` as a command for a POSIX shell."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

from kubedevice.analysis.answers import Step
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import stable_uid

TAINT_KEY = "kubedevice.io/make-room"
_TIMEOUT = 900
"""In seconds. A Job may back off for ten minutes before it replaces a pod."""
_CREATION_TIMEOUT = 3600
"""A person has to act."""
_DEFAULT_GRACE = 30
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_BOUND, _UNBOUND = "spec.nodeName!=", "spec.nodeName="

# `exit` is spelled out because `set -e` does not hold in a loop's condition. `uniq -u` drops the lines of $old.
_FUNCTIONS = """\
fail() { echo "$1" >&2; exit 1; }
fetch() { found=$(%s get "$@") || exit; }
none_left() { fetch "$@"; [ -z "$found" ]; }
new_pods() {
  wanted=$1; shift; fetch pods "$@" -o name
  found=$(printf '%%s\\n' "$old" "$old" "$found" | sort | uniq -u); [ $(echo "$found" | wc -w) -ge "$wanted" ]
}
wait_for() {
  what=$1 deadline=$(($(date +%%s) + $2)); shift 2; echo "Waiting for $what"
  until "$@"; do [ "$(date +%%s)" -lt "$deadline" ] || fail "Timed out waiting for $what"; sleep 1; done
}"""


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _wait(what: str, seconds: int, *condition: str) -> Step:
    return Step("wait", shlex.join(["wait_for", what, str(seconds), *condition]))


def _selecting(namespace: str, labels: Mapping[str, str], *fields: str) -> list[str]:
    """The arguments with which kubectl lists the pods that have those labels and fields."""
    selectors = {"-l": ",".join(map("=".join, labels.items())), "--field-selector": ",".join(fields)}
    return ["-n", namespace, *(word for flag, value in selectors.items() if value for word in (flag, value))]


class Selection:
    """Some pods that are yet to be created, by what they will have in common."""

    def __init__(self, title: str, number: int, namespace: str, labels: Mapping[str, str], name: str = "") -> None:
        self.title, self.number, self._namespace, self._labels, self.name = title, number, namespace, labels, name

    def arguments(self, *fields: str) -> list[str]:
        named = [f"metadata.name={self.name}"] if self.name else []
        return _selecting(self._namespace, self._labels, *named, *fields)


class Shell:
    """The commands for one cluster. `value` is that of the taint."""

    def __init__(self, kubectl: Sequence[str], value: str) -> None:
        self._kubectl, self._value = kubectl, value

    def _command(self, *words: str) -> str:
        return shlex.join([*self._kubectl, *words])

    def prologue(self, cordoned: Sequence[str], tainted: Sequence[str]) -> Step:
        """Defines the functions that the other steps call, and has a failure say what may be left on those nodes."""
        undo = [f"uncordon {' '.join(cordoned)}"] if cordoned else []
        undo += [f"remove the taint {TAINT_KEY} from {' '.join(tainted)}"] if tainted else []
        message = "The steps have stopped" + f". Where that is still needed, {', and '.join(undo)}" * bool(undo)
        lines = (
            "set -e",
            f"stopped={shlex.quote(message + '.')}",
            """trap '[ $? = 0 ] || echo "$stopped" >&2' EXIT; trap 'exit 1' HUP INT TERM""",
            _FUNCTIONS % self._command(),
        )
        return Step("prepare", "\n".join(lines))

    def cordon(self, nodes: Sequence[str]) -> Step:
        return Step("cordon", self._command("cordon", *nodes))

    def uncordon(self, nodes: Sequence[str]) -> Step:
        return Step("uncordon", self._command("uncordon", *nodes))

    def taint(self, nodes: Sequence[str]) -> Step:
        return Step("taint", self._command("taint", "nodes", *nodes, f"{TAINT_KEY}={self._value}:NoSchedule"))

    def untaint(self, nodes: Sequence[str]) -> Step:
        return Step("untaint", self._command("taint", "nodes", *nodes, f"{TAINT_KEY}:NoSchedule-"))

    def check_not_on(self, namespace: str, pods: Sequence[str], nodes: Sequence[str]) -> Step:
        """Stops if one of those pods is bound to one of the nodes."""
        homes = "-o", "custom-columns=:spec.nodeName"
        fetch = shlex.join(["fetch", "pods", "-n", namespace, *pods, "--ignore-not-found", *homes])
        grep = shlex.join(["grep", "-qxF", *(word for node in nodes for word in ("-e", node))])
        reason = shlex.quote(f"A pod that was pending has gone to {' or '.join(nodes)}, so ask again")
        return Step("check", f'{fetch}; if echo "$found" | {grep}; then fail {reason}; fi')

    def evict(self, pod: Pod) -> Step:
        """Through the Eviction API, which honours budgets. It refuses another pod that has the name by then."""
        body: dict[str, object] = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        if pod.metadata.resource_version and pod.metadata.uid != stable_uid("Pod", *pod.key):
            body["deleteOptions"] = {"preconditions": {"uid": pod.metadata.uid}}
        path = f"/api/v1/namespaces/{quote(pod.namespace, '')}/pods/{quote(pod.name, '')}/eviction"
        create = self._command("create", "--raw", path, "-f", "-")
        return Step("evict", f"printf %s {shlex.quote(_compact(body))} | {create}")

    def wait_for_end(self, pod: Pod, node: str) -> Step:
        """A pod that has ended holds nothing, though a finalizer may keep it. One of its name may follow elsewhere."""
        graces = pod.metadata.deletion_grace_period_seconds, pod.spec.termination_grace_period_seconds, _DEFAULT_GRACE
        seconds = max(0, next(each for each in graces if each is not None)) + _TIMEOUT
        pods = _selecting(pod.namespace, {}, f"metadata.name={pod.name}", f"spec.nodeName={node}", _UNFINISHED)
        return _wait(f"{pod.full_name} to end", seconds, "none_left", "pods", *pods, "-o", "name")

    def wait_for_deallocation(self, claim: NamespacedName) -> Step:
        namespace, name = claim
        words = f"resourceclaim/{name}", "-n", namespace, "--ignore-not-found", "-o", "jsonpath={.status.allocation}"
        return _wait(f"the devices of the claim {namespace}/{name}", _TIMEOUT, "none_left", *words)

    def note_pods(self, selections: Sequence[Selection], only_bound: bool = False) -> Step:
        """Keeps the pods that exist now from counting as new. One that is known by its name always counts."""
        fields = [_BOUND] if only_bound else []
        lists = (self._command("get", "pods", *x.arguments(*fields), "-o", "name") for x in selections if not x.name)
        commands = " && ".join(lists)
        return Step("prepare", f"old=$({commands})" if commands else "old=")

    def wait_for_unbound(self, pods: Selection, is_by_hand: bool = False) -> Step:
        seconds = _CREATION_TIMEOUT if is_by_hand else _TIMEOUT
        arguments = pods.arguments() if is_by_hand else pods.arguments(_UNBOUND)
        return _wait(f"{pods.title} to be created", seconds, "new_pods", str(pods.number), *arguments)

    def wait_for_bound(self, pods: Selection, node: str = "", is_by_hand: bool = False) -> Step:
        """To that node, or without one to any."""
        fields = [f"spec.nodeName={node}" if node else _BOUND]
        fields += [_UNFINISHED] if pods.name and not is_by_hand else []  # the evicted pod has that name too
        seconds = _CREATION_TIMEOUT if is_by_hand else _TIMEOUT
        what = f"{pods.title} to get {node or 'a node'}"
        return _wait(what, seconds, "new_pods", str(pods.number), *pods.arguments(*fields))

    def wait_for_scheduled(self, namespace: str, pods: Sequence[str]) -> Step:
        words = "--for=condition=PodScheduled", "-n", namespace, *(f"pod/{name}" for name in pods)
        return Step("wait", self._command("wait", *words, f"--timeout={_TIMEOUT}s"))

    def tolerate(self, pod: Pod) -> Step:
        return Step("tolerate", self._patch(pod, f"pod/{pod.name}"))

    def tolerate_found(self, like: Pod) -> Step:
        """For the pods that the wait before it has found."""
        return Step("tolerate", f'echo "$found" | xargs {self._patch(like)}')

    def _patch(self, pod: Pod, *names: str) -> str:
        """A pod has tolerations unless its cluster runs without the admission plugin that adds two."""
        toleration = {"key": TAINT_KEY, "value": self._value, "effect": "NoSchedule"}
        if pod.spec.tolerations or not pod.metadata.resource_version:
            patch: dict[str, object] = {"op": "add", "path": "/spec/tolerations/-", "value": toleration}
        else:
            patch = {"op": "add", "path": "/spec/tolerations", "value": [toleration]}
        return self._command("patch", "-n", pod.namespace, "--type=json", "-p", _compact([patch]), *names)

    def create(self, what: str, with_toleration: bool = False) -> Step:
        """We do not know how the manifests are applied, so this step asks for it."""
        toleration = f' with the toleration {{key: {TAINT_KEY}, value: "{self._value}", effect: NoSchedule}}'
        message = f"create {what}" + f"{toleration} in each pod spec" * with_toleration
        return Step("create", shlex.join(["echo", f"Now {message}."]), message)


def script_lines(steps: Sequence[Step]) -> Iterator[str]:
    """The steps as an operator can paste them. In a subshell, a failure stops the rest and leaves the terminal open."""
    yield "("
    for step in steps:
        yield from ("  " + line for line in step.command.split("\n"))
        yield from [""] if step is steps[0] else []
    yield ")"
