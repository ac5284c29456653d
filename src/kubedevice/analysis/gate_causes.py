"""Names a feature gate that is off as the cause of a pod's trouble, by asking again with the gate on."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from msgspec.structs import replace

from kubedevice.analysis.answers import Plan, PodPlan
from kubedevice.model.configuration import Configuration
from kubedevice.model.meta import NamespacedName
from kubedevice.model.releases import Gate
from kubedevice.simulation.reason import Reason

Asking = Callable[[str], Plan | None]
"""Answers the same question with further `--feature-gates`, unless the input is bad then."""


def with_gate_causes(plan: Plan, lacked: Mapping[Gate, str], configuration: Configuration, ask: Asking) -> Plan:
    """`lacked` has the gates that are off though the input needs them, each with a message that says where."""
    gates = tuple(each for each in lacked if configuration.release.has(each))
    if not gates or all(each.fits for each in plan.pods):
        return plan

    def switches(chosen: Iterable[Gate]) -> str:
        needed = dict.fromkeys(x for gate in chosen for x in gate.with_needs() if x in configuration.gates_off())
        return ",".join(f"{each.name}=true" for each in needed)

    @cache
    def answers(chosen: tuple[Gate, ...]) -> dict[NamespacedName, PodPlan]:
        other = ask(switches(chosen))
        return {(each.namespace, each.name): each for each in other.pods} if other else {}

    def explained(pod: PodPlan) -> PodPlan:
        def with_on(chosen: tuple[Gate, ...]) -> PodPlan:
            return answers(chosen).get((pod.namespace, pod.name), pod) if chosen else pod

        def fewest(is_enough: Callable[[PodPlan], bool]) -> tuple[Gate, ...]:
            chosen = next(filter(lambda x: is_enough(with_on(x)), (gates, *((each,) for each in gates))), ())
            for gate in chosen:
                if is_enough(with_on(fewer := tuple(each for each in chosen if each is not gate))):
                    chosen = fewer
            return chosen

        own = pod.reasons or ()
        if chosen := fewest(lambda other: other.fits):
            fixed = with_on(chosen)
            fix = f"set --feature-gates {switches(chosen)} in the control plane and the kubelets (fits on {fixed.node})"
            return replace(pod, reasons=(_reason(chosen, lacked, fix), *own))
        if chosen := fewest(lambda other: other.message != pod.message):  # it is one cause among others
            return replace(pod, reasons=(*own, _reason(chosen, lacked)))
        return pod

    return replace(plan, pods=tuple(each if each.fits else explained(each) for each in plan.pods))


def _reason(gates: Iterable[Gate], lacked: Mapping[Gate, str], *fixes: str) -> Reason:
    return Reason("feature-gate", "\n".join(lacked[each] for each in gates), fixes=fixes)
