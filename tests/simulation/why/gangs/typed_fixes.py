"""Makes a fix in the manifests, as someone who reads it would."""

import copy
import re

_SUFFIX = re.compile(r" \(fits (in|on) .*")
_FEWER, _SET = re.compile(r"run \d+ pods? of (.+), not \d+: (.*)"), re.compile(r"set (.+) to (\d+) in (\S+)")


def applied(fix, objects, options):
    """The objects and the options of `plan` once each step has been made."""
    objects, options = copy.deepcopy(objects), dict(options)
    subject = None
    for step in _SUFFIX.sub("", fix).split(", and "):
        if found := _FEWER.fullmatch(step):
            subject, step = _counted(objects, found[1]), found[2]
        if found := _SET.fullmatch(step):
            _set(subject, *found.groups())
            continue
        pattern, make = next(each for each in _STEPS if re.fullmatch(each[0], step))
        make(objects, options, *re.fullmatch(pattern, step).groups())
    return objects, options


def _named(objects, kind, name=None):
    return next(each for each in objects if each["kind"] == kind and name in (None, each["metadata"]["name"]))


def _job(objects, name):
    if name.startswith("the Job "):
        return _named(objects, "Job", name.rpartition("/")[2])["spec"]
    return next(x for x in _named(objects, "JobSet")["spec"]["replicatedJobs"] if x["name"] == name)["template"]["spec"]


def _order(objects, _, names):
    _named(objects, "JobSet")["spec"]["replicatedJobs"].sort(key=lambda x: names.split(", then ").index(x["name"]))


def _request(objects, template, name):
    requests = _named(objects, "ResourceClaimTemplate", template)["spec"]["spec"]["devices"]["requests"]
    return next(each for each in requests if each["name"] == name)


def _selector(objects, _, template, expression, name):
    name, _, alternative = name.partition("/")
    request = _request(objects, template, name)
    spec = request.get("exactly") or next(each for each in request["firstAvailable"] if each["name"] == alternative)
    spec["selectors"] = [*spec.get("selectors", ()), {"cel": {"expression": expression}}]


def _alternative(objects, _, template, first, name):
    _request(objects, template, name)["firstAvailable"].sort(key=lambda each: each["name"] != first)


def _nodes(objects, _, name, key, values):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": values.split(", ")}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    _job(objects, name)["template"]["spec"]["affinity"] = {"nodeAffinity": required}


def _counted(objects, name):
    """A workload goes by its kind and name. For a pod set, the job is the last object that makes pods."""
    if name.startswith("the "):
        return _named(objects, name.split()[1], name.rpartition("/")[2])
    return [each for each in objects if each["kind"].endswith(("Job", "Set", "Cluster", "Service"))][-1]


def _set(part, names, value, path):
    for step in re.findall(r"\w+", path):
        part = part[int(step)] if step.isdigit() else part.setdefault(step, {})
    part.update(dict.fromkeys(names.split(" and "), int(value)))


def _minimum(objects, _, name, count):
    spec = _named(objects, "PodGroup", name)["spec"]
    if "minMember" in spec:
        spec["minMember"] = int(count)
    else:
        spec["schedulingPolicy"]["gang"]["minCount"] = int(count)


def _fewer_bare(objects, _, count, prefix):
    pods = [each for each in objects if each["kind"] == "Pod" and each["metadata"]["name"].startswith(prefix)]
    objects[:] = [each for each in objects if each not in pods[int(count) :]]


def _annotation(objects, _, key, value):
    for each in (x for x in objects if x["kind"] == "Pod"):
        each["metadata"]["annotations"] |= {key: value}


def _subgroup_minimum(objects, _, name, count):
    next(x for x in _named(objects, "PodGroup")["spec"]["subGroups"] if x["name"] == name)["minMember"] = int(count)


def _tier(objects, _, old, new):
    spec = _named(objects, "PodGroup")["spec"]
    for each in (spec, *spec.get("subGroupPolicy", ())):
        if each.get("networkTopology", {}).get("highestTierAllowed") == int(old):
            each["networkTopology"] = {"mode": "hard", "highestTierAllowed": int(new)} if new else None


def _kai_bound(objects, _, name, field, resource, amount):
    resources = _named(objects, "Queue", name)["spec"]["resources"]
    resources[resource] = resources[resource] | {field: int(amount)}


def _delete(objects, _, names):
    gone = {each.rpartition("/")[2] for each in names.split(", ")}
    objects[:] = [x for x in objects if x["kind"] not in ("Pod", "ResourceClaim") or x["metadata"]["name"] not in gone]


def _count(objects, _, name, request, count):
    template = _job(objects, name)["template"]["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]
    _request(objects, template, request)["exactly"]["count"] = int(count)


def _level(objects, _, wider):
    if any(each["apiVersion"].startswith("kai.") for each in objects):
        spec = _named(objects, "PodGroup")["spec"]
        for each in (x for x in (spec, *spec.get("subGroups", ())) if "topologyConstraint" in x):
            each["topologyConstraint"] = {"topology": "t", "requiredTopologyLevel": wider} if wider else {}
        return
    for each in (x for x in objects if x["kind"] == "PodGroup"):
        each["spec"]["schedulingConstraints"] = {"topology": [{"key": wider}] if wider else []}
    for job in _named(objects, "JobSet")["spec"]["replicatedJobs"]:
        annotations = job["template"]["spec"]["template"].get("metadata", {}).get("annotations", {})
        if annotations.pop(key := "kueue.x-k8s.io/podset-required-topology", None) and wider:
            annotations[key] = wider


def _nominal_quota(objects, _, resource, flavor, amount):
    flavors = _named(objects, "ClusterQueue")["spec"]["resourceGroups"][0]["flavors"]
    quotas = next(each for each in flavors if each["name"] == flavor)["resources"]
    next(each for each in quotas if each["name"] == resource)["nominalQuota"] = amount


_STEPS = [
    (r"list the replicatedJobs in the order (.*)", _order),
    (r"in the ResourceClaimTemplate (\S+), add the selector `(.*)` to request (\S+)", _selector),
    (r"in the ResourceClaimTemplate (\S+), put (\S+) first in request (\S+)", _alternative),
    (r"give (.+) the nodeSelector (\S+): (\S+)", _nodes),
    (r"give (.+) a required node affinity for (\S+) in \((.*)\)", _nodes),
    (r"run (\d+) of the pods (\S+-)\d+,.*", _fewer_bare),
    (r"set the annotation (\S+) to (\d+) in each pod", _annotation),
    (r"lower the minimum of the subgroup default/(\S+) to (\d+)", _subgroup_minimum),
    (r"in the network topology of tier (\d+), allow tier (\d+)", _tier),
    (r"remove the network topology of tier (\d+)()", _tier),
    (r"remove the topology constraint that requires one \S+()", _level),
    (r'in the Queue "(\S+)", raise the (limit|quota) of (\S+) to (\d+)', _kai_bound),
    (
        r"in the Queue \S+, raise the capability of (\S+) to (\S+)",
        lambda objects, _, name, amount: _named(objects, "Queue")["spec"]["capability"].update({name: amount}),
    ),
    (r"lower the minimum of the PodGroup default/(\S+) to (\d+)", _minimum),
    (r"delete (?:pod|the pods) (.*)", _delete),
    (r"for (.+), in request (\S+), ask for (\d+) devices?, not \d+", _count),
    (r"ask for --within (\S+)", lambda _, options, level: options.update(within=level)),
    (r"ask for --gang without --within", lambda _, options: options.update(within=None, gang=True)),
    (r"require one (\S+), not one \S+", _level),
    (r"do not require one \S+()", _level),
    (r"in the ClusterQueue \S+, raise the nominalQuota of (\S+) in the flavor (\S+) to (\S+)", _nominal_quota),
    (
        r"in the ResourceQuota \S+, raise (\S+) to (\S+)",
        lambda objects, _, name, amount: _named(objects, "ResourceQuota")["spec"]["hard"].update({name: amount}),
    ),
]
