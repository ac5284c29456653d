"""Which plugins run at each extension point, once a profile's lists are merged with the default ones."""

from collections.abc import Iterator, Mapping

from kubedevice.analysis.scheduler_config.schema import PluginSet
from kubedevice.model.problems import did_you_mean

MULTI_POINT = "multiPoint"
EXTENSION_POINTS = (
    *("preEnqueue", "queueSort", "preFilter", "filter", "postFilter", "preScore", "score"),
    *("reserve", "permit", "preBind", "bind", "postBind"),
)
_FILTER, _SCORE, _BINDING = ("preFilter", "filter"), ("preScore", "score"), ("reserve", "preBind")
IN_TREE: dict[str, tuple[str, ...]] = {
    "SchedulingGates": ("preEnqueue",),
    "PrioritySort": ("queueSort",),
    "NodeUnschedulable": ("filter",),
    "NodeName": ("filter",),
    "TaintToleration": ("filter", *_SCORE),
    "NodeAffinity": (*_FILTER, *_SCORE),
    "NodePorts": _FILTER,
    "NodeResourcesFit": (*_FILTER, *_SCORE),
    "VolumeRestrictions": _FILTER,
    "NodeVolumeLimits": _FILTER,
    "VolumeBinding": (*_FILTER, *_SCORE, *_BINDING),
    "VolumeZone": _FILTER,
    "PodTopologySpread": (*_FILTER, *_SCORE),
    "InterPodAffinity": (*_FILTER, *_SCORE),
    "DynamicResources": ("preEnqueue", *_FILTER, "postFilter", "score", *_BINDING),
    "DefaultPreemption": ("preEnqueue", "postFilter"),
    "NodeResourcesBalancedAllocation": _SCORE,
    "ImageLocality": ("score",),
    "DefaultBinder": ("bind",),
    "NodeDeclaredFeatures": _FILTER,
}
"""kube-scheduler's own plugins, which are all on by default, each with its extension points."""

Enabled = dict[str, dict[str, int | None]]
"""For each extension point its plugins, each with the weight that the profile gives it, or None for its own."""


def merge(sets: Mapping[str, PluginSet]) -> Enabled:
    """A plugin that we do not know and that is in `multiPoint` counts as being at every point."""
    everywhere = _changed(dict.fromkeys(IN_TREE), sets.get(MULTI_POINT))
    return {
        point: _changed({x: w for x, w in everywhere.items() if point in IN_TREE.get(x, (point,))}, sets.get(point))
        for point in EXTENSION_POINTS
    }


def _changed(default: dict[str, int | None], change: PluginSet | None) -> dict[str, int | None]:
    if change is None:
        return default
    disabled = {each.name for each in change.disabled}
    kept = {} if "*" in disabled else {name: weight for name, weight in default.items() if name not in disabled}
    # Naming a plugin again without a weight resets the weight to 1, as it does in kube-scheduler.
    return kept | {each.name: each.weight or 1 for each in change.enabled}


def unknown_plugins(enabled: Enabled) -> list[str]:
    return list(dict.fromkeys(name for plugins in enabled.values() for name in plugins if name not in IN_TREE))


# A plugin that runs at the first point must run at the second too, or else it fails or does half of its job.
_NEEDS = (
    *((name, "filter", "preFilter") for name, points in IN_TREE.items() if "preFilter" in points),
    *((name, "score", "preScore") for name in ("TaintToleration", "PodTopologySpread", "InterPodAffinity")),
    ("NodeResourcesBalancedAllocation", "score", "preScore"),
    ("NodeAffinity", "preFilter", "filter"),
    *(("VolumeBinding", point, "filter") for point in ("preFilter", *_BINDING)),
    *(("VolumeBinding", "filter", point) for point in _BINDING),
)


def not_modelled(enabled: Enabled) -> Iterator[str]:
    """What we cannot answer for in that choice of plugins."""
    for name in unknown_plugins(enabled):
        hint = did_you_mean(name, IN_TREE).removeprefix("; ")
        yield f"the plugin {name} ({hint})" if hint else f"the plugin {name}"
    if off := [point for point in (*_FILTER, *_BINDING) if "DynamicResources" not in enabled[point]]:
        yield f"DynamicResources disabled at {', '.join(off)}"
    for name, point, needed in _NEEDS:
        if name in enabled[point] and name not in enabled[needed] and name != "DynamicResources":
            yield f"{name} enabled at {point} but not at {needed}"
    yield from (f"a negative weight for {name}" for name, weight in enabled["score"].items() if (weight or 0) < 0)
