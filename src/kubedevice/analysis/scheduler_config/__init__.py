"""Reads a KubeSchedulerConfiguration into the scheduler's profiles, and refuses what kube-scheduler would."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kubedevice.analysis.scheduler_config import schema, validation
from kubedevice.analysis.scheduler_config.plugin_sets import IN_TREE, merge, not_modelled, unknown_plugins
from kubedevice.analysis.scheduler_config.schema import API_VERSION, KIND
from kubedevice.credentials.config import parse_duration
from kubedevice.manifests.documents import ParsedConfig, load_config
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Diagnostic, capped
from kubedevice.model.codec import check_json
from kubedevice.model.core import NodeAffinity
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError, Problem, did_you_mean, forbidden, not_found, unsupported
from kubedevice.model.releases import Release
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER, Profile, ScoringStrategy

_DEFAULT_FILTER_SECONDS = 10


class SchedulerConfig(NamedTuple):
    """What a KubeSchedulerConfiguration comes to."""

    profiles: dict[str, Profile]
    """By scheduler name."""
    warnings: tuple[str, ...]


def parse_scheduler_config(file: InputFile, release: Release) -> SchedulerConfig:
    """Raises InputError, with file and line."""
    repeated: list[Diagnostic] = []
    parsed = load_config(file, repeated.append, strict=True)
    if repeated:
        raise InputError("\n".join(capped(repeated)))
    index = _find_document(parsed)

    def refuse(problems: Sequence[Problem]) -> InputError:
        return InputError("\n".join(capped(parsed.locate(problems, index))))

    if (version := parsed.documents[index].get("apiVersion", "")) != API_VERSION:
        raise refuse([unsupported(("apiVersion",), version, [API_VERSION])])
    config, problems = check_json(schema.KubeSchedulerConfiguration, parsed.documents[index])
    if config is None:
        raise refuse(problems)
    problems += validation.configuration(config, release)
    extenders = tuple(f"the extender {each.url_prefix}".strip() for each in config.extenders)
    profiles, typos = {}, list[Problem]()
    for position, given in enumerate(config.profiles or [schema.KubeSchedulerProfile()]):
        args, found = _decode_args(given)
        problems += (each.under("profiles", position) for each in found)
        typos += (each.under("profiles", position) for each in _names_without_effect(given))
        profiles[given.scheduler_name or DEFAULT_SCHEDULER] = _profile(given, args, extenders)
    if problems:
        raise refuse(problems)
    return SchedulerConfig(profiles, tuple(capped(parsed.locate(typos, index))))


def config_document(file: InputFile) -> Json:
    """A file that `parse_scheduler_config` has accepted, as it is written."""
    parsed = load_config(file, lambda _: None, strict=True)
    document: Json = parsed.documents[_find_document(parsed)]
    return document


def _find_document(parsed: ParsedConfig) -> int:
    found = [i for i, each in enumerate(parsed.documents) if isinstance(each, dict) and each.get("kind") == KIND]
    if not found:
        raise InputError(f"{parsed.file.name}:1: expected a mapping with apiVersion: {API_VERSION} and kind: {KIND}")
    if len(found) > 1:
        again = forbidden(("kind",), f"there is another {KIND} above; give one, with several profiles")
        raise InputError(str(parsed.locate([again], found[1])[0]))
    return found[0]


def _decode_args(profile: schema.KubeSchedulerProfile) -> tuple[list[schema.Typed], list[Problem]]:
    decoded, problems = [], list[Problem]()
    for index, each in enumerate(profile.plugin_config):
        if each.name in schema.ARGS:
            args, found = check_json(schema.ARGS[each.name], each.args)
            if args is not None:
                decoded.append(args)
                found += validation.plugin_args(args)
            problems += (problem.under("pluginConfig", index, "args") for problem in found)
    return decoded, problems


def _names_without_effect(profile: schema.KubeSchedulerProfile) -> Iterator[Problem]:
    """kube-scheduler passes over these in silence, so a misspelt name would seem to have worked."""
    known = {*IN_TREE, *unknown_plugins(merge(profile.plugins))}
    named: list[tuple[tuple[str | int, ...], str]] = [
        (("plugins", point, "disabled", index), each.name)
        for point, given in profile.plugins.items()
        for index, each in enumerate(given.disabled)
        if each.name != "*"
    ]
    named += ((("pluginConfig", index), each.name) for index, each in enumerate(profile.plugin_config))
    for path, name in named:
        if name not in known:
            yield not_found(
                (*path, "name"), name, f"no such plugin runs, so this is ignored{did_you_mean(name, known)}"
            )


def _profile(given: schema.KubeSchedulerProfile, args: list[schema.Typed], extenders: tuple[str, ...]) -> Profile:
    enabled = merge(given.plugins)
    weights = {name: enabled["score"].get(name, 0) for name, points in IN_TREE.items() if "score" in points}
    # SchedulingGates stays, since the API server refuses to bind a gated pod.
    filters = {name for name, points in IN_TREE.items() if "filter" in points} - {"DynamicResources"}
    profile = Profile(
        disabled_filters=frozenset(filters - enabled["filter"].keys()),
        weights={name: max(weight, 0) for name, weight in weights.items() if weight is not None},
        preempts="DefaultPreemption" in enabled["postFilter"],
        deallocates="DynamicResources" in enabled["postFilter"],
        not_evaluated=(*extenders, *not_modelled(enabled), *_args_not_modelled(args)),
    )
    for each in args:
        profile = replace(profile, **_settings(each))
    return profile


def _settings(args: schema.Typed) -> dict[str, Any]:
    """The fields of `Profile` that a plugin's arguments set."""
    match args:
        case schema.NodeResourcesFitArgs(scoring_strategy=strategy):
            resources = tuple((each.name, each.weight or 1) for each in strategy.resources)
            ratio = strategy.requested_to_capacity_ratio
            shape = tuple((each.utilization, each.score) for each in ratio.shape) if ratio else ()
            return {
                "scoring_strategy": ScoringStrategy(strategy.type, resources or ScoringStrategy().resources, shape),
                "ignored_resources": frozenset(args.ignored_resources),
                "ignored_resource_groups": frozenset(args.ignored_resource_groups),
            }
        case schema.NodeResourcesBalancedAllocationArgs() if args.resources:
            return {"balanced_resources": tuple(each.name for each in args.resources)}
        case schema.NodeAffinityArgs(added_affinity=schema.AddedAffinity() as added):
            required = added.required_during_scheduling_ignored_during_execution
            return {
                "added_affinity": NodeAffinity(required, added.preferred_during_scheduling_ignored_during_execution)
            }
        case schema.InterPodAffinityArgs():
            return {
                "hard_pod_affinity_weight": args.hard_pod_affinity_weight,
                "ignores_preferred_terms_of_existing_pods": args.ignore_preferred_terms_of_existing_pods,
            }
        case schema.PodTopologySpreadArgs(defaulting_type="List"):
            return {"default_constraints": args.default_constraints}
    return {}


def _args_not_modelled(args: list[schema.Typed]) -> Iterator[str]:
    for each in args:
        match each:
            case schema.VolumeBindingArgs() if each.shape is not None:
                yield "the shape by which VolumeBinding scores storage capacity"
            case schema.DynamicResourcesArgs() if (
                0 < (parse_duration(each.filter_timeout) or 0) < _DEFAULT_FILTER_SECONDS
            ):
                yield f"a filterTimeout of {each.filter_timeout}, which is shorter than the default"
            case schema.NodeAffinityArgs(added_affinity=schema.AddedAffinity() as added):
                if any(term.weight < 0 for term in added.preferred_during_scheduling_ignored_during_execution):
                    yield "a negative weight in addedAffinity"
