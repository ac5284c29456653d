"""What kube-scheduler refuses in its configuration."""

from itertools import pairwise

from kubedevice.analysis.scheduler_config import schema
from kubedevice.analysis.scheduler_config.plugin_sets import EXTENSION_POINTS, IN_TREE, MULTI_POINT, merge
from kubedevice.credentials.config import parse_duration
from kubedevice.model import names
from kubedevice.model.core import NodeSelector, NodeSelectorTerm
from kubedevice.model.problems import (
    FieldPath,
    did_you_mean,
    duplicate,
    forbidden,
    invalid,
    not_found,
    required,
    unknown_field,
    unsupported,
)
from kubedevice.model.releases import Release
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems

_STRATEGIES = ("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")


def configuration(config: schema.KubeSchedulerConfiguration, release: Release) -> Problems:
    """All but the plugins' arguments."""
    yield from rules.at_least(("parallelism",), config.parallelism, 1)
    yield from _between(("percentageOfNodesToScore",), config.percentage_of_nodes_to_score, 0, 100)
    yield from rules.at_least(("podInitialBackoffSeconds",), config.pod_initial_backoff_seconds, 1)
    if config.pod_max_backoff_seconds < config.pod_initial_backoff_seconds:
        detail = "must be at least podInitialBackoffSeconds"
        yield invalid(("podMaxBackoffSeconds",), config.pod_max_backoff_seconds, detail)
    yield from rules.unique(("profiles",), (each.scheduler_name for each in config.profiles), "schedulerName")
    for index, profile in enumerate(config.profiles):
        path = ("profiles", index)
        if profile.scheduler_name == "" or (profile.scheduler_name is None and len(config.profiles) > 1):
            yield required((*path, "schedulerName"), "only a single profile may leave it out")
        yield from _between((*path, "percentageOfNodesToScore"), profile.percentage_of_nodes_to_score, 0, 100)
        yield from _plugins((*path, "plugins"), profile.plugins, release)
        yield from rules.unique((*path, "pluginConfig"), (each.name for each in profile.plugin_config), "name")
        if _queue_sort(profile) != _queue_sort(config.profiles[0]):
            yield forbidden((*path, "plugins", "queueSort"), "must be the same in all profiles")
    yield from _extenders(config.extenders)


def _between(path: FieldPath, number: int, low: int, high: int) -> Problems:
    if not low <= number <= high:
        yield invalid(path, number, f"must be in the range {low}-{high}")


def _queue_sort(profile: schema.KubeSchedulerProfile) -> schema.PluginSet:
    return profile.plugins.get("queueSort", schema.PluginSet())


def _plugins(path: FieldPath, sets: dict[str, schema.PluginSet], release: Release) -> Problems:
    for point, given in sets.items():
        if point not in (points := (MULTI_POINT, *EXTENSION_POINTS)):
            yield unknown_field((*path, point), did_you_mean(point, points))
            continue
        yield from rules.unique((*path, point, "enabled"), (each.name for each in given.enabled), "name")
        for index, each in enumerate(given.enabled):
            here = (*path, point, "enabled", index)
            yield from _between((*here, "weight"), each.weight, -(2**31), 2**31 - 1)
            is_too_new = (each.name, point) == ("DynamicResources", "score") and not release.scores_device_alternatives
            if each.name in ("", "*", "SelectorSpread"):
                yield not_found((*here, "name"), each.name, "kube-scheduler has no such plugin")
            elif is_too_new or point not in (MULTI_POINT, *IN_TREE.get(each.name, (point,))):
                yield invalid((*here, "name"), each.name, f"is not a {point} plugin")
    enabled = merge(sets)
    if not enabled["queueSort"] or len(sets.get("queueSort", schema.PluginSet()).enabled) > 1:
        yield required((*path, "queueSort"), "exactly one plugin must sort the queue, such as PrioritySort")
    if not enabled["bind"]:
        yield required((*path, "bind"), "a plugin must bind pods, such as DefaultBinder")


def _extenders(extenders: tuple[schema.Extender, ...]) -> Problems:
    managed = set()
    for index, each in enumerate(extenders):
        if each.prioritize_verb:
            yield from rules.at_least(("extenders", index, "weight"), each.weight, 1)
        if each.http_timeout:
            yield from _duration(("extenders", index, "httpTimeout"), each.http_timeout)
        for position, resource in enumerate(each.managed_resources):
            here = ("extenders", index, "managedResources", position, "name")
            if names.label_key(resource.name) or not names.is_extended_resource(resource.name):
                yield invalid(here, resource.name, "must be an extended resource, such as example.com/gpu")
            if resource.name in managed:
                yield duplicate(here, resource.name)
            managed.add(resource.name)
    if sum(bool(each.bind_verb) for each in extenders) > 1:
        yield forbidden(("extenders",), "only one may have a bindVerb")


def _duration(path: FieldPath, text: str, least: float = float("-inf")) -> Problems:
    if (seconds := parse_duration(text)) is None:
        yield invalid(path, text, "must be a duration, such as 30s")
    elif seconds < least:
        yield invalid(path, text, f"must be at least {least}s")


def plugin_args(args: schema.Typed) -> Problems:
    """The paths start within the arguments."""
    if args.api_version not in ("", schema.API_VERSION):
        yield unsupported(("apiVersion",), args.api_version, [schema.API_VERSION])
    if args.kind not in ("", type(args).__name__):
        yield unsupported(("kind",), args.kind, [type(args).__name__])
    match args:
        case schema.NodeResourcesFitArgs():
            yield from _fit(args)
        case schema.NodeResourcesBalancedAllocationArgs():
            yield from rules.unique(("resources",), (each.name for each in args.resources), "name")
            for index, each in enumerate(args.resources):
                if each.weight not in (0, 1):
                    yield invalid(("resources", index, "weight"), each.weight, "must be 1")
        case schema.NodeAffinityArgs(added_affinity=schema.AddedAffinity() as added):
            yield from _added_affinity(added)
        case schema.InterPodAffinityArgs():
            yield from _between(("hardPodAffinityWeight",), args.hard_pod_affinity_weight, 0, 100)
        case schema.PodTopologySpreadArgs():
            yield from _spread(args)
        case schema.DefaultPreemptionArgs():
            yield from _between(("minCandidateNodesPercentage",), args.min_candidate_nodes_percentage, 0, 100)
            least = 0 if args.min_candidate_nodes_percentage else 1
            yield from rules.at_least(("minCandidateNodesAbsolute",), args.min_candidate_nodes_absolute, least)
        case schema.VolumeBindingArgs():
            yield from rules.at_least(("bindTimeoutSeconds",), args.bind_timeout_seconds, 0)
            if args.shape:
                yield from _shape(("shape",), args.shape)
        case schema.DynamicResourcesArgs():
            yield from _duration(("filterTimeout",), args.filter_timeout, 0)
            yield from _duration(("bindingTimeout",), args.binding_timeout, 1)


def _fit(args: schema.NodeResourcesFitArgs) -> Problems:
    for index, name in enumerate(args.ignored_resources):
        yield from rules.name(("ignoredResources", index), name, names.label_key)
    for index, group in enumerate(args.ignored_resource_groups):
        if "/" in group:
            yield invalid(("ignoredResourceGroups", index), group, "must be the part of a name before the '/'")
        yield from rules.name(("ignoredResourceGroups", index), group, names.label_key)
    path, strategy = ("scoringStrategy",), args.scoring_strategy
    if strategy.type not in _STRATEGIES:
        yield unsupported((*path, "type"), strategy.type, _STRATEGIES)
    for index, each in enumerate(strategy.resources):
        yield from _between((*path, "resources", index, "weight"), each.weight or 1, 1, 100)
    if (ratio := strategy.requested_to_capacity_ratio) or strategy.type == "RequestedToCapacityRatio":
        yield from _shape((*path, "requestedToCapacityRatio", "shape"), ratio.shape if ratio else ())


def _shape(path: FieldPath, points: tuple[schema.ShapePoint, ...]) -> Problems:
    if not points:
        yield required(path, "at least one point")
    for index, each in enumerate(points):
        yield from _between((*path, index, "utilization"), each.utilization, 0, 100)
        yield from _between((*path, index, "score"), each.score, 0, 10)
    for index, (before, each) in enumerate(pairwise(points), 1):
        if each.utilization <= before.utilization:
            yield invalid((*path, index, "utilization"), each.utilization, "must be more than that of the point before")


def _added_affinity(added: schema.AddedAffinity) -> Problems:
    selector = added.required_during_scheduling_ignored_during_execution or NodeSelector()
    for index, term in enumerate(selector.node_selector_terms):
        path = ("addedAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms", index)
        yield from _term(path, term)
    for index, liked in enumerate(added.preferred_during_scheduling_ignored_during_execution):
        here = ("addedAffinity", "preferredDuringSchedulingIgnoredDuringExecution", index, "preference")
        yield from _term(here, liked.preference)


def _term(path: FieldPath, term: NodeSelectorTerm) -> Problems:
    for problem in rules.node_selector((), NodeSelector((term,))):
        yield problem._replace(path=(*path, *problem.path[2:]))


def _spread(args: schema.PodTopologySpreadArgs) -> Problems:
    constraints = args.default_constraints
    if args.defaulting_type not in ("", "System", "List"):
        yield unsupported(("defaultingType",), args.defaulting_type, ("System", "List"))
    elif constraints and args.defaulting_type != "List":
        yield invalid(("defaultingType",), "System", "must be List where there are defaultConstraints")
    keys = (f"{{{each.topology_key}, {each.when_unsatisfiable}}}" for each in constraints)
    yield from rules.unique(("defaultConstraints",), keys)
    for index, each in enumerate(constraints):
        here = ("defaultConstraints", index)
        yield from rules.at_least((*here, "maxSkew"), each.max_skew, 1)
        yield from rules.name((*here, "topologyKey"), each.topology_key, names.label_key)
        if each.when_unsatisfiable not in (actions := ("DoNotSchedule", "ScheduleAnyway")):
            yield unsupported((*here, "whenUnsatisfiable"), each.when_unsatisfiable, actions)
        if each.label_selector is not None:
            yield forbidden((*here, "labelSelector"), "the selector comes from each pod's Services and owner")
