"""Tells the scheduling gates that a queue or a controller will lift from those that the pod's author may remove."""

from collections.abc import Iterator
from functools import partial

from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.siblings import siblings_in

_KEEPERS = {
    "kueue.x-k8s.io": "Kueue",
    "volcano.sh": "Volcano",
    "kai.scheduler": "the KAI scheduler",
    "run.ai": "Run:ai",
    "yunikorn.apache.org": "YuniKorn",
    "koordinator.sh": "Koordinator",
    "armadaproject.io": "Armada",
    "grove.io": "Grove",
    "codeflare.dev": "the AppWrapper controller",
    "instaslice.redhat.com": "InstaSlice",
}
"""By the domain of a gate's name, or one that it is under."""
_VENDORS = ("k8s.io", "x-k8s.io", "kubernetes.io", "gke.io", "openshift.io", "nvidia.com", "amazonaws.com", "azure.com")
"""Nobody writes a gate under these by hand."""


REMOVE_GATES = Change(
    "remove the scheduling gates", partial(Candidate.with_spec, scheduling_gates=()), FixKind.REMOVE_GATES
)


def _keeper(gate: str, pod: Pod, planner: Planner | None) -> str:
    """Who lifts the gate, or nothing if it may be the author's own."""
    domain = gate.partition("/")[0]
    for suffix in (*_KEEPERS, *_VENDORS):
        if f".{domain}".endswith(f".{suffix}"):
            return _KEEPERS.get(suffix, f"the controller behind {domain}")
    if planner and (template := siblings_in(planner).template_of(pod)):
        return "" if gate in [each.name for each in template.scheduling_gates] else "the controller that added it"
    return ""


def kept_gates(pod: Pod, planner: Planner | None) -> dict[str, str]:
    """The gates that no fix may remove, each with who lifts it."""
    return {each.name: who for each in pod.spec.scheduling_gates if (who := _keeper(each.name, pod, planner))}


def gate_notes(pod: Pod, planner: Planner | None) -> Iterator[str]:
    """Says who lifts each gate."""
    kept = kept_gates(pod, planner)
    yield from (f"{who} lifts {gate} when it admits the pod" for gate, who in kept.items())
    if others := [each.name for each in pod.spec.scheduling_gates if each.name not in kept]:
        yield f"we know of no controller that lifts {some(others)}, so ask whoever set it before you remove it"
