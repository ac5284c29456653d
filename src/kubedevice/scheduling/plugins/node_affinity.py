"""Keeps pods to the nodes that their nodeSelector and required node affinity select."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Affinity, Node, NodeSelector, NodeSelectorTerm, Pod, PodSpec
from kubedevice.model.phrases import nearest, some
from kubedevice.model.problems import did_you_mean
from kubedevice.model.selectors import selects
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.interface import Explanation, Plugin, Scores, scaled_to_highest
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo, is_assumed

_NOT_SELECTED = Status("node(s) didn't match Pod's node affinity/selector")


class NodeAffinity(Plugin):
    """Refuses nodes whose name or labels the pod does not select, and favours those that it prefers."""

    node_local = ignores_pods = True
    weight = 2

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        return pod.spec.node_selector, pod.spec.affinity and pod.spec.affinity.node_affinity

    def set_up(self) -> None:
        added, own = self.profile.added_affinity, self.spec.affinity.node_affinity if self.spec.affinity else None
        self._enforced = added.required_during_scheduling_ignored_during_execution if added else None
        self._preferred = [
            (term.weight, NodeSelector((term.preference,)))
            for each in filter(None, (added, own))
            for term in each.preferred_during_scheduling_ignored_during_execution
        ]
        self.skips_filter = not (self._enforced or self.spec.node_selector or required_affinity(self.spec))
        self.skips_score = not self._preferred

    def possible_nodes(self) -> tuple[set[str], Status] | None:
        if not (affinity := required_affinity(self.spec)):
            return None
        names: set[str] = set()
        for term in affinity.node_selector_terms:
            named = next((each.values for each in term.match_fields if each.operator == "In"), None)
            if named is None:
                return None
            names.update(named)
        return names, _NOT_SELECTED

    def filter(self, node: NodeInfo) -> Status | None:
        if self._enforced and not selects(self._enforced, node.node, is_assumed(node.node)):
            return Status("node(s) didn't match scheduler-enforced node affinity")
        return None if is_selected(node.node, self.spec) else _NOT_SELECTED

    def limits_copies(self) -> bool:
        return False

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        if self._enforced and not selects(self._enforced, node.node, is_assumed(node.node)):
            yield Explanation("node-affinity", "added", "the scheduler's profile has an addedAffinity for other nodes")
        yield from mismatches(node.node, self.spec)

    def outline(self, node: NodeInfo) -> Iterable[Explanation]:
        if self._enforced or required_affinity(self.spec):
            return self.explain(node)
        labels, wanted = node.node.metadata.labels, self.spec.node_selector
        return [Explanation("node-selector", key, "") for key, value in wanted.items() if labels.get(key) != value]

    def score(self, node: NodeInfo) -> int:
        return sum(weight for weight, selector in self._preferred if selects(selector, node.node))

    def normalize(self, scores: Scores) -> Scores:
        return scaled_to_highest(scores)


def required_affinity(spec: PodSpec) -> NodeSelector | None:
    affinity = spec.affinity.node_affinity if spec.affinity else None
    return affinity.required_during_scheduling_ignored_during_execution if affinity else None


def is_selected(node: Node, spec: PodSpec) -> bool:
    """Whether the node matches both the pod's nodeSelector and its required node affinity."""
    if not spec.node_selector and not spec.affinity:
        return True
    any_labels = is_assumed(node)
    if not any_labels and not spec.node_selector.items() <= node.metadata.labels.items():
        return False
    affinity = required_affinity(spec)
    return not affinity or selects(affinity, node, any_labels)


def mismatches(node: Node, spec: PodSpec) -> Iterator[Explanation]:
    """What the pod's nodeSelector and required node affinity have against the node."""
    labels = node.metadata.labels
    for key, value in () if is_assumed(node) else spec.node_selector.items():
        if labels.get(key) != value:
            sequence = [
                Change(
                    f"drop {key} from the pod's nodeSelector", partial(_with_label, key, {}), FixKind.DROP_NODE_SELECTOR
                )
            ]
            meant = key if key in labels else nearest(key, labels)
            if meant and nearest(value, [labels[meant]]) is not None:
                text = f"select {meant}={labels[meant]}, not {key}={value}"
                sequence.insert(
                    0, Change(text, partial(_with_label, key, {meant: labels[meant]}), FixKind.CORRECT_NODE_SELECTOR)
                )
            yield Explanation(
                "node-selector", key, f"the pod selects {key}={value}; {_label_text(node, key)}", sequence
            )
    if (affinity := required_affinity(spec)) and not is_selected(node, replace(spec, node_selector={})):
        unmet = (
            each
            for each in affinity.node_selector_terms[0].match_expressions
            if not selects(NodeSelector((NodeSelectorTerm((each,)),)), node)
        )
        message = "the pod's node affinity or nodeName names other nodes"
        if first := next(unmet, None):
            wanted = " ".join([first.key, first.operator, some(first.values)]).strip()
            message = f"the pod's node affinity requires {wanted}; {_label_text(node, first.key)}"
        change = Change("drop the pod's node affinity", _without_node_affinity, FixKind.DROP_NODE_AFFINITY)
        yield Explanation("node-affinity", first and first.key, message, [change] if first else [])


def _label_text(node: Node, key: str) -> str:
    labels = node.metadata.labels
    return f"the node has {labels[key]}" if key in labels else f"the node lacks that label{did_you_mean(key, labels)}"


def _with_label(key: str, instead: dict[str, str], candidate: Candidate) -> Candidate:
    others = {name: value for name, value in candidate.spec.node_selector.items() if name != key}
    return candidate.with_spec(node_selector=others | instead)


def _without_node_affinity(candidate: Candidate) -> Candidate:
    return candidate.with_spec(affinity=replace(candidate.spec.affinity or Affinity(), node_affinity=None))
