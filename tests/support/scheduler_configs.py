"""KubeSchedulerConfigurations that kube-scheduler takes or refuses. tests/real asks it about each."""


def config(*profiles, **fields):
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return header | {"profiles": list(profiles)} | fields


def plugins(**points):
    """Each point is a text of names: `-Name` disables, and `Name` or `Name=weight` enables."""

    def plugin_set(words):
        enabled = (word.partition("=") for word in words if not word.startswith("-"))
        return {
            "enabled": [{"name": name} | ({"weight": int(weight)} if weight else {}) for name, _, weight in enabled],
            "disabled": [{"name": word[1:]} for word in words if word.startswith("-")],
        }

    return config({"plugins": {point: plugin_set(text.split()) for point, text in points.items()}})


def args(plugin, **given):
    return config({"pluginConfig": [{"name": plugin, "args": given}]})


def fit(kind, **more):
    return args("NodeResourcesFit", scoringStrategy={"type": kind, **more})


def ratio(*points):
    shape = [{"utilization": utilization, "score": score} for utilization, score in points]
    return fit("RequestedToCapacityRatio", requestedToCapacityRatio={"shape": shape})


def added_affinity(**expression):
    required = {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    return args("NodeAffinity", addedAffinity={"requiredDuringSchedulingIgnoredDuringExecution": required})


def spread(*constraints):
    return args("PodTopologySpread", defaultingType="List", defaultConstraints=list(constraints))


ZONES = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
SORTS = {"queueSort": {"enabled": [{"name": "PrioritySort"}]}}
EXTENDER = {"urlPrefix": "http://127.0.0.1:1/gpu", "filterVerb": "filter"}

# Each with the fields in which its profile differs from the default.
TAKEN = {
    "no profile": (config(), {}),
    "what changes no answer": (
        config({"percentageOfNodesToScore": 5}, leaderElection={"leaderElect": False}, clientConnection={"qps": 5.5}),
        {},
    ),
    "a weight": (plugins(score="ImageLocality=7"), {"weights": {"ImageLocality": 7}}),
    "naming a plugin resets its weight": (plugins(multiPoint="TaintToleration"), {"weights": {"TaintToleration": 1}}),
    "score beats multiPoint": (
        plugins(multiPoint="NodeAffinity=9", score="NodeAffinity=4"),
        {"weights": {"NodeAffinity": 4}},
    ),
    "disabled and enabled again": (plugins(score="-NodeAffinity NodeAffinity=5"), {"weights": {"NodeAffinity": 5}}),
    "no score": (plugins(score="-TaintToleration"), {"weights": {"TaintToleration": 0}}),
    "no filter": (plugins(filter="-NodePorts"), {"disabled_filters": {"NodePorts"}}),
    "off everywhere": (
        plugins(multiPoint="-InterPodAffinity"),
        {"disabled_filters": {"InterPodAffinity"}, "weights": {"InterPodAffinity": 0}},
    ),
    "off everywhere but at one point": (
        plugins(multiPoint="-TaintToleration", filter="TaintToleration"),
        {"weights": {"TaintToleration": 0}},
    ),
    "no preemption": (plugins(postFilter="-*"), {"preempts": False, "deallocates": False}),
    "gates hold without their plugin": (plugins(multiPoint="-SchedulingGates"), {}),
    "MostAllocated": (
        fit("MostAllocated", resources=[{"name": "example.com/gpu", "weight": 3}, {"name": "cpu"}]),
        {"scoring_strategy": ("MostAllocated", (("example.com/gpu", 3), ("cpu", 1)), ())},
    ),
    "a shape": (
        ratio((0, 0), (100, 10)),
        {"scoring_strategy": ("RequestedToCapacityRatio", (("cpu", 1), ("memory", 1)), ((0, 0), (100, 10)))},
    ),
    "ignored resources": (
        args("NodeResourcesFit", kind="NodeResourcesFitArgs", ignoredResources=["a.io/b"], ignoredResourceGroups=["c"]),
        {"ignored_resources": {"a.io/b"}, "ignored_resource_groups": {"c"}},
    ),
    "balanced resources": (
        args("NodeResourcesBalancedAllocation", resources=[{"name": "cpu"}, {"name": "a.io/b", "weight": 1}]),
        {"balanced_resources": ("cpu", "a.io/b")},
    ),
    "pod affinity": (
        args("InterPodAffinity", hardPodAffinityWeight=0, ignorePreferredTermsOfExistingPods=True),
        {"hard_pod_affinity_weight": 0, "ignores_preferred_terms_of_existing_pods": True},
    ),
    "no default spreading": (spread(), {"default_constraints": ()}),
    "fewer candidates": (args("DefaultPreemption", minCandidateNodesPercentage=0), {}),
    "a longer timeout": (args("DynamicResources", filterTimeout="1m"), {}),
    "arguments left out": (config({"pluginConfig": [{"name": "NodeResourcesFit", "args": {}}]}), {}),
}

# Each with words of its error.
REFUSED = {
    "an old version": (config(apiVersion="kubescheduler.config.k8s.io/v1beta3"), "apiVersion: Unsupported"),
    "a misspelt field": (config(profile=[]), 'did you mean "profiles"'),
    "a misspelt point": (plugins(scores="ImageLocality"), 'did you mean "score"'),
    "a misspelt argument": (args("NodeResourcesFit", scoringStrateg={}), 'did you mean "scoringStrategy"'),
    "a percentage": (config(percentageOfNodesToScore=101), "range 0-100"),
    "no parallelism": (config(parallelism=0), "parallelism"),
    "backoff": (config(podInitialBackoffSeconds=11), "podMaxBackoffSeconds"),
    "a profile twice": (config({"schedulerName": "a"}, {"schedulerName": "a"}), "Duplicate"),
    "two profiles, one nameless": (config({"schedulerName": "a"}, {}), "profiles[1].schedulerName: Required"),
    "two queues": (config({"schedulerName": "a"}, {"schedulerName": "b", "plugins": SORTS}), "same in all profiles"),
    "a plugin twice": (plugins(score="ImageLocality ImageLocality"), "Duplicate"),
    "a plugin twice in multiPoint": (plugins(multiPoint="ImageLocality ImageLocality"), "Duplicate"),
    "the wrong point": (plugins(filter="ImageLocality"), "is not a filter plugin"),
    "a score that 1.34 lacks": (plugins(score="DynamicResources"), "is not a score plugin"),
    "enabling all": (plugins(score="*"), "no such plugin"),
    "nothing sorts": (plugins(multiPoint="-* DefaultBinder"), "must sort the queue"),
    "nothing binds": (plugins(bind="-*"), "must bind pods"),
    "arguments twice": (config({"pluginConfig": [{"name": "NodeAffinity", "args": {}}] * 2}), "Duplicate"),
    "another plugin's arguments": (args("NodeAffinity", kind="VolumeBindingArgs"), "kind: Unsupported"),
    "an unknown strategy": (fit("mostAllocated"), '"MostAllocated"'),
    "a strategy without a type": (args("NodeResourcesFit", scoringStrategy={}), "type: Unsupported"),
    "a resource's weight": (fit("MostAllocated", resources=[{"name": "cpu", "weight": 101}]), "range 1-100"),
    "no shape": (fit("RequestedToCapacityRatio"), "at least one point"),
    "an unsorted shape": (ratio((50, 0), (50, 1)), "the point before"),
    "a score over 10": (ratio((0, 100)), "range 0-10"),
    "a group with a slash": (args("NodeResourcesFit", ignoredResourceGroups=["a.io/b"]), "before the '/'"),
    "a balanced weight": (args("NodeResourcesBalancedAllocation", resources=[{"name": "a", "weight": 2}]), "must be 1"),
    "an operator": (added_affinity(key="a", operator="Is"), "matchExpressions[0].operator: Unsupported"),
    "an affinity weight": (args("InterPodAffinity", hardPodAffinityWeight=101), "range 0-100"),
    "constraints without List": (args("PodTopologySpread", defaultConstraints=[ZONES]), "must be List"),
    "a constraint's selector": (spread(ZONES | {"labelSelector": {}}), "labelSelector: Forbidden"),
    "a constraint twice": (spread(ZONES, ZONES), "Duplicate"),
    "no candidates": (
        args("DefaultPreemption", minCandidateNodesPercentage=0, minCandidateNodesAbsolute=0),
        "minCandidateNodesAbsolute",
    ),
    "a negative timeout": (args("VolumeBinding", bindTimeoutSeconds=-1), "bindTimeoutSeconds"),
    "no duration": (args("DynamicResources", filterTimeout="soon"), "must be a duration"),
    "an extender's weight": (config(extenders=[EXTENDER | {"prioritizeVerb": "p"}]), "extenders[0].weight"),
    "an extender of cpu": (config(extenders=[EXTENDER | {"managedResources": [{"name": "cpu"}]}]), "extended resource"),
}
