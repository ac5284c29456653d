"""Puts the compatibility groups that keep devices apart into words."""

from collections.abc import Iterable, Sequence

from kubedevice.allocator.counters import GroupedSet
from kubedevice.allocator.explain.funnel import Survey
from kubedevice.allocator.problem import members
from kubedevice.model.phrases import some

COMPATIBILITY_GROUP = "compatibility-group"


def _named(counter_set: GroupedSet, masks: Iterable[int]) -> str:
    names = dict.fromkeys(name for mask in masks for name in counter_set.names(mask))
    return " or ".join(f"the compatibility group {name}" if name else "no compatibility group" for name in names)


def describe_closed(survey: Survey, devices: int) -> str:
    """For devices that do not go with those in use on one of their counter sets."""
    view, device = survey.view, next(members(devices))
    number = next(number for number, mask in survey.problem.groups[device] if not mask)
    counter_set, own = view.grouped_sets[number], dict(view.groups[device])[number]
    theirs = _named(counter_set, [counter_set.open_groups()])
    in_use = f"are in {theirs}" if theirs else "have no group in common"
    name = view.devices[device][1].name
    return f"{name} is in {_named(counter_set, [own])}, and the devices in use on {counter_set.name} {in_use}"


def describe_clash(survey: Survey, needs: Sequence[int]) -> str:
    """For requests that would fit together if compatibility groups did not matter."""
    view, sets, wants = survey.view, dict[str, None](), []
    for need in needs:
        devices = (each for option in survey.problem.needs[need].options for each in members(option.candidates))
        own = [(view.grouped_sets[number], mask) for device in devices for number, mask in view.groups[device]]
        sets |= dict.fromkeys(counter_set.name for counter_set, _ in own)
        if names := list(
            dict.fromkeys(name or "none" for counter_set, mask in own for name in counter_set.names(mask))
        ):
            wants.append(f"request {survey.demand.requests[need][1][0].request} has {some(names)}")
    rule = f"the devices on one counter set ({some(list(sets))}) need a compatibility group in common"
    return f"{rule}: {'; '.join(wants[:4])}"
