"""KubeSchedulerConfigurations that fill one node before they start on the next."""

from collections.abc import Iterator, Sequence

from kubedevice.analysis.scheduler_config import config_document
from kubedevice.analysis.scheduler_config.schema import API_VERSION, KIND
from kubedevice.manifests.files import InputFile
from kubedevice.model.meta import Json
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER

_FIT = "NodeResourcesFit"
_DEVICE_WEIGHT = 10
_SPREADING = ("NodeResourcesBalancedAllocation", "ImageLocality", "PodTopologySpread")
"""The scores that work against packing, the one that is least missed first."""


def bin_packing_configs(own: InputFile | None, resources: Sequence[str]) -> Iterator[Json]:
    """The cluster's own with other scores, the smallest change first. `resources` are the extended ones to pack."""
    base: Json = config_document(own) if own else {"apiVersion": API_VERSION, "kind": KIND}
    weights = {"cpu": 1, "memory": 1} | dict.fromkeys(resources, _DEVICE_WEIGHT)
    strategy = {"type": "MostAllocated", "resources": [{"name": k, "weight": v} for k, v in weights.items()]}
    profiles: list[Json] = base.get("profiles") or [{"schedulerName": DEFAULT_SCHEDULER}]
    for disabled in (_SPREADING[:1], _SPREADING):
        yield base | {"profiles": [_profile(each, strategy, disabled) for each in profiles]}


def _profile(given: Json, strategy: Json, disabled: Sequence[str]) -> Json:
    plugins, configs = given.get("plugins") or {}, given.get("pluginConfig") or []
    score = plugins.get("score") or {}
    kept = {key: [x for x in score.get(key) or () if x.get("name") not in disabled] for key in ("enabled", "disabled")}
    kept["disabled"] += ({"name": name} for name in disabled)
    args = next((each.get("args") or {} for each in configs if each.get("name") == _FIT), {})
    fit = {"name": _FIT, "args": args | {"scoringStrategy": strategy}}
    return given | {
        "plugins": plugins | {"score": {key: value for key, value in kept.items() if value}},
        "pluginConfig": [*(each for each in configs if each.get("name") != _FIT), fit],
    }
