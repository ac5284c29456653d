"""Seeded clusters, pods and scheduler profiles that use many scheduling features at once.

Labels, ports and sizes come from small sets, so that the rules of different pods meet and the nodes fill up.
"""

import random
from copy import deepcopy

from tests.support.manifests import device_class, gpus, resource_slice, template, wish

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NPU = "example.com/npu"
NAMESPACES = {"a": {"team": "red"}, "b": {"team": "blue"}, "limited": {}}
_APPS = ("web", "db", "train")
PRIORITIES = {"low": -5, "middle": 10, "high": 100, "top": 1000, "polite": 500}
_IMAGES = {"example.com/small:1": 40 << 20, "example.com/large:latest": 900 << 20, "example.com:5000/huge:2": 6 << 30}
_PROFILES = 12


def _object(api_version, kind, name, namespace=None, labels=None, **fields):
    metadata = {"name": name, "labels": labels or {}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def constants():
    """The objects that every cluster has."""
    objects = [_object("v1", "Namespace", name, labels=labels) for name, labels in NAMESPACES.items()]
    for name, value in PRIORITIES.items():
        policy = "Never" if name == "polite" else "PreemptLowerPriority"
        objects.append(_object("scheduling.k8s.io/v1", "PriorityClass", name, value=value, preemptionPolicy=policy))
    sandbox = {"handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}}}
    tolerant = {
        "handler": "runc",
        "scheduling": {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"operator": "Exists"}]},
    }
    local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    objects += [
        _object("node.k8s.io/v1", "RuntimeClass", "sandbox", **sandbox),
        _object("node.k8s.io/v1", "RuntimeClass", "tolerant", **tolerant),
        _object("storage.k8s.io/v1", "StorageClass", "local", **local),
        device_class(),
    ]
    for namespace in NAMESPACES:
        for each in (template("one", wish()), template("two", wish(2)), template("either", [wish(3), wish(1)])):
            each["metadata"]["namespace"] = namespace
            objects.append(each)
    return objects


class _Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, **fields):
        """Each field is a probability and a value, or a function that draws one."""
        return {
            name: value() if callable(value) else value
            for name, (probability, value) in fields.items()
            if self.chance(probability)
        }

    def several(self, draw, most=2):
        return lambda: [draw() for _ in range(self.randint(1, most))]

    def node_term(self):
        requirements = [
            _requirement(ZONE, "In", *self.sample(["z0", "z1", "z2"], 2)),
            _requirement(ZONE, "NotIn", self.choice(["z0", "z1"])),
            _requirement("disk", self.choice(["Exists", "DoesNotExist"])),
            _requirement("generation", self.choice(["Gt", "Lt"]), str(self.randint(2, 4))),
        ]
        return {"matchExpressions": self.sample(requirements, self.choice([1, 1, 2]))}

    def node_affinity(self, required=0.3):
        preferred = self.several(lambda: {"weight": self.randint(1, 100), "preference": self.node_term()}, 3)
        terms = {"nodeSelectorTerms": self.several(self.node_term)()}
        return self.some(**{REQUIRED: (required, terms), PREFERRED: (0.8, preferred)})

    def spread(self, **more):
        found = []
        for key in self.sample([HOST, ZONE, RACK], self.choice([1, 1, 2])):
            for when in self.sample(["DoNotSchedule", "ScheduleAnyway"], self.choice([1, 1, 1, 2])):
                optional = self.some(
                    minDomains=(0.25 * (when == "DoNotSchedule"), self.randint(1, 4)),
                    nodeAffinityPolicy=(0.4, self.choice(["Honor", "Ignore"])),
                    nodeTaintsPolicy=(0.4, self.choice(["Honor", "Ignore"])),
                )
                skew = self.choice([1, 1, 2, 3])
                drawn = {name: draw() for name, draw in more.items()}
                found.append({"maxSkew": skew, "topologyKey": key, "whenUnsatisfiable": when} | optional | drawn)
        return found


def scheduler_config(seed):
    """A KubeSchedulerConfiguration with many profiles. The first has the defaults."""
    dice = _Dice(f"profiles {seed}")
    profiles = [{"schedulerName": "profile-0"}, *(_profile(dice, number) for number in range(1, _PROFILES))]
    return {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": profiles}


def _profile(dice, number):
    def resources(weights):
        names = dice.sample(["cpu", "memory", "ephemeral-storage", NPU], dice.randint(1, 4))
        return [{"name": each, "weight": dice.randint(1, weights)} for each in names]

    def named(names, **more):
        return [{"name": each} | {key: draw() for key, draw in more.items()} for each in names]

    strategy = {"type": ("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")[number % 3]}
    strategy |= dice.some(resources=(0.7, resources(5)))
    if strategy["type"] == "RequestedToCapacityRatio":
        points = sorted(dice.sample(range(0, 101, 5), dice.randint(1, 4)))
        strategy["requestedToCapacityRatio"] = {
            "shape": [{"utilization": x, "score": dice.randint(0, 10)} for x in points]
        }
    ignored = dice.some(ignoredResources=(0.1, [NPU]), ignoredResourceGroups=(0.1, ["example.com"]))
    weighing = {
        "hardPodAffinityWeight": dice.choice([0, 5, 100]),
        "ignorePreferredTermsOfExistingPods": dice.chance(0.5),
    }
    arguments = {"NodeResourcesFit": {"scoringStrategy": strategy} | ignored} | dice.some(
        NodeResourcesBalancedAllocation=(0.4, {"resources": resources(1)}),
        NodeAffinity=(0.35, {"addedAffinity": dice.node_affinity(0.5)}),
        InterPodAffinity=(0.4, weighing),
        PodTopologySpread=(0.4, {"defaultingType": "List", "defaultConstraints": dice.spread() * dice.chance(0.8)}),
    )
    scorers = ["TaintToleration", "NodeAffinity", "NodeResourcesFit", "PodTopologySpread", "InterPodAffinity"]
    scorers = dice.sample([*scorers, "NodeResourcesBalancedAllocation", "ImageLocality"], 5)
    weighted = named(scorers[:2], weight=lambda: dice.randint(1, 9))
    plugins = dice.some(
        score=(0.7, dice.some(enabled=(0.8, weighted), disabled=(0.5, named(scorers[2:3])))),
        multiPoint=(0.3, {"disabled": named(sorted({*scorers[3:]} - {"NodeResourcesFit"})[:1])}),
        filter=(0.2, {"disabled": named([dice.choice(["TaintToleration", "NodePorts", "NodeUnschedulable"])])}),
        postFilter=(0.1, {"disabled": named(["DefaultPreemption"])}),
    )
    config = [{"name": name, "args": each} for name, each in arguments.items()]
    return {"schedulerName": f"profile-{number}", "plugins": plugins, "pluginConfig": config}


class RandomCluster(_Dice):
    """Nodes and the objects around them, and then as many pods as are asked for."""

    def __init__(self, seed):
        super().__init__(seed)
        self._prefix, self._made = f"s{seed}", 0
        self._scheduler = f"profile-{self.randrange(_PROFILES) * self.chance(0.7)}"
        self._is_crowded = seed % 3 == 1
        """Then it has few nodes, and its pods are larger and grow more important, so that many preempt."""
        # Each cluster leans on some features, or most of its pods would be refused for one reason or another.
        features = "affinity", "spread", "ports", "devices", "volumes", "nodes"
        self._often = {each: self.choice([0.05, 0.2, 0.1 if self._is_crowded else 0.5]) for each in features}
        size = self.randint(3, 4) if self._is_crowded else self.randint(3, 7)
        self.nodes = [self._node(f"{self._prefix}-n{number}") for number in range(size)]
        self._claims, self._templates = {each: [] for each in NAMESPACES}, []
        self.objects = [*self.nodes, *self._slices(), *self._services(), *self._budgets(), *self._limits()]
        self.objects += self._volumes()
        self.workloads = [
            self._workload(kind) for kind in ("Deployment", "ReplicaSet", "StatefulSet") if self.chance(0.5)
        ]
        """Each has no replicas yet."""

    def _name(self, what):
        self._made += 1
        return f"{self._prefix}-{what}{self._made}"

    def _node(self, name):
        labels = self.some(
            **{HOST: (0.95, name), ZONE: (0.85, f"z{self.randrange(3)}"), RACK: (0.8, f"r{self.randrange(4)}")},
            disk=(0.6, self.choice(["ssd", "ssd", "hdd"])),
            generation=(0.8, str(self.randint(1, 5))),
        )
        room = {"cpu": self.choice(["2", "3900m", "6"]), "memory": self.choice(["4Gi", "7500Mi", "12G"])}
        room |= {"pods": self.choice(["4", "110", "110"])}
        room |= self.some(**{NPU: (0.6, self.choice("0248")), "ephemeral-storage": (0.85, "20Gi")})
        effects = {"spot": (0.25, "PreferNoSchedule"), "old": (0.2, "PreferNoSchedule"), "gpu": (0.12, "NoSchedule")}
        taints = [{"key": key, "value": "yes", "effect": effect} for key, effect in self.some(**effects).items()]
        images = [{"names": [each], "sizeBytes": size} for each, size in _IMAGES.items() if self.chance(0.4)]
        spec = {"taints": taints, "unschedulable": self.chance(0.05)}
        status = {"allocatable": room, "capacity": room, "images": images}
        return _object("v1", "Node", name, labels=labels, spec=spec, status=status)

    def _slices(self):
        names = (each["metadata"]["name"] for each in self.nodes if self.chance(0.7))
        return [resource_slice(gpus(self.randint(1, 4)), on=each) for each in names]

    def _services(self):
        for _ in range(self.randrange(4)):
            selector = self.some(app=(0.8, self.choice(_APPS)), version=(0.3, "v1"))
            spec = {"clusterIP": "None", "selector": selector}
            yield _object("v1", "Service", self._name("service"), self.choice("aab"), spec=spec)

    def _budgets(self):
        for _ in range(self.randrange(4) + 2 * self._is_crowded):
            amount = {self.choice(["minAvailable", "minAvailable", "maxUnavailable"]): self.choice([0, 1, 2, 3, "50%"])}
            spec = {"selector": self._selector()} | amount
            yield _object("policy/v1", "PodDisruptionBudget", self._name("budget"), self.choice("aab"), spec=spec)

    def _limits(self):
        limit = self.some(
            default=(0.5, {"cpu": "1", "memory": "1Gi"}),
            defaultRequest=(0.5, {"cpu": "300m"}),
            max=(0.4, {"memory": "2Gi"}),
            min=(0.2, {"cpu": "100m"}),
        )
        if limit and self.chance(0.6):
            spec = {"limits": [{"type": "Container"} | limit]}
            yield _object("v1", "LimitRange", self._name("limits"), "limited", spec=spec)
        if self.chance(0.6):
            hard = self.some(
                **{"requests.cpu": (0.5, "3"), "limits.memory": (0.2, "4Gi"), f"requests.{NPU}": (0.5, "2")}
            )
            spec = {"hard": {"pods": str(self.randint(2, 6))} | hard}
            yield _object("v1", "ResourceQuota", self._name("quota"), "limited", spec=spec)

    def _volumes(self):
        for _ in range(int(8 * self._often["volumes"])):
            zone = _requirement(ZONE, "In", f"z{self.randrange(3)}")
            where = self.choice([zone, _requirement(HOST, "In", self.choice(self.nodes)["metadata"]["name"])])
            common = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
            spec = common | {"capacity": {"storage": self.choice(["5Gi", "10Gi", "20Gi"])}, "local": {"path": "/mnt"}}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [where]}]}}
            yield _object("v1", "PersistentVolume", self._name("volume"), spec=spec)
            spec = common | {"resources": {"requests": {"storage": self.choice(["1Gi", "8Gi"])}}}
            self._claims[namespace := self.choice("aab")].append(name := self._name("data"))
            yield _object("v1", "PersistentVolumeClaim", name, namespace, spec=spec)

    def _workload(self, kind):
        name, namespace = self._name(kind.lower()), self.choice("aab")
        labels = self._labels() | {"workload": name}
        spec = self._pod_spec(namespace, labels)
        if self.chance(0.6):
            spec.pop("topologySpreadConstraints", None)
        selector = self.choice(
            [{"matchLabels": {"workload": name}}, {"matchExpressions": [_requirement("workload", "In", name)]}]
        )
        fields = {"replicas": 0, "selector": selector, "template": {"metadata": {"labels": labels}, "spec": spec}}
        fields |= {"podManagementPolicy": "Parallel", "serviceName": name} if kind == "StatefulSet" else {}
        return _object("apps/v1", kind, name, namespace, spec=fields)

    def pod(self):
        """A new pod, which is often like an earlier one."""
        if not self._templates or self.chance(0.7):
            namespace, labels = self.choice(["a", "a", "a", "a", "b", "b", "limited"]), self._labels()
            self._templates.append((namespace, labels, self._pod_spec(namespace, labels)))
            namespace, labels, spec = self._templates[-1]
        else:
            namespace, labels, spec = self.choice(self._templates)
        return deepcopy(_object("v1", "Pod", self._name("pod"), namespace, labels, spec=spec))

    def started(self):
        """The status of a pod that runs. No two have started at the same time, for preemption draws among equals."""
        self._made += 1
        time = f"2024-01-{self.randint(1, 28):02}T00:{self._made // 60:02}:{self._made % 60:02}Z"
        ready = {"type": "Ready", "status": "True" if self.chance(0.9) else "False"}
        return {"phase": "Running", "startTime": time, "conditions": [ready]}

    def resizing(self, pod):
        """The part of a status that shows the pod's containers with other requests than its spec has."""

        def statuses(containers):
            common = {"imageID": "", "ready": True, "restartCount": 0}
            return [
                {"name": each["name"], "image": each["image"], **common}
                | self.some(resources=(0.9, {"requests": self._amounts()}), allocatedResources=(0.7, self._amounts()))
                for each in containers
            ]

        pending = {"type": "PodResizePending", "status": "True", "reason": self.choice(["Infeasible", "Deferred"])}
        return {
            "containerStatuses": statuses(pod["spec"]["containers"]),
            "initContainerStatuses": statuses(pod["spec"].get("initContainers", [])),
            "conditions": [*(x for x in pod["status"]["conditions"] if x["type"] != pending["type"]), pending],
        }

    def _labels(self):
        return self.some(app=(0.9, self.choice(_APPS)), version=(0.6, self.choice(["v1", "v2"])))

    def _selector(self, labels=None):
        app = (labels or {}).get("app") if self.chance(0.6) else None
        others = [
            _requirement("app", self.choice(["In", "NotIn"]), *self.sample(_APPS, 2)),
            _requirement("app", self.choice(["Exists", "DoesNotExist"])),
        ]
        choices = [{"matchLabels": {"app": app or self.choice(_APPS)}}, *({"matchExpressions": [x]} for x in others)]
        return self.choices(choices, [7, 2, 1])[0]

    def _amounts(self):
        return self.some(
            cpu=(0.75, self.choice(["0", "50m", "333m", "500m", "1", "1500m"])),
            memory=(0.7, self.choice(["0", "100M", "512Mi", "1.1Gi", "2Gi"])),
        )

    def _container(self, name, ports):
        resources = {self.choice(["requests", "requests", "limits"]): self._amounts()}
        scarce = {NPU: (self._often["devices"] / 3, self.choice("0112")), "ephemeral-storage": (0.08, "6Gi")}
        resources["limits"] = resources.get("limits", {}) | self.some(**scarce)
        image = self.choice([*_IMAGES, "example.com/large", "example.com:5000/other"])
        mine = [ports.pop()] if ports and self.chance(0.7) else []
        return {"name": name, "image": image, "resources": resources, "ports": mine}

    def _pod_term(self, labels):
        namespaces = [
            {},
            {"matchLabels": {"team": self.choice(["red", "blue"])}},
            {"matchExpressions": [_requirement("team", "NotIn", "red")]},
            {"matchExpressions": [_requirement("kubernetes.io/metadata.name", "In", "a", "limited")]},
        ]
        term = {"topologyKey": self.choice([HOST, HOST, ZONE, RACK])}
        term |= self.some(
            namespaces=(0.2, self.sample(list(NAMESPACES), 2)), namespaceSelector=(0.3, self.choice(namespaces))
        )
        if self.chance(0.97):
            term["labelSelector"] = self._selector(labels) if self.chance(0.95) else {}
            term |= self.some(**{self.choice(["matchLabelKeys", "mismatchLabelKeys"]): (0.25, ["version"])})
        return term

    def _pod_affinity(self, labels, required):
        def weighted():
            return {"weight": self.randint(1, 100), "podAffinityTerm": self._pod_term(labels)}

        terms = [self._pod_term(labels) for _ in range(self.choice([1, 1, 1, 2]))]
        return self.some(**{REQUIRED: (required, terms), PREFERRED: (0.6, self.several(weighted))})

    def _pod_spec(self, namespace, labels):
        often, on_host = self._often, self.chance(self._often["ports"] / 3)
        ports = [
            {"containerPort": number}
            | self.some(hostPort=(0.5 if on_host else 0.9, number), protocol=(0.3, self.choice(["TCP", "UDP"])))
            | self.some(hostIP=(0.4, self.choice(["0.0.0.0", "127.0.0.1", "127.0.0.2"])))
            for number in self.sample([80, 443], 2 * self.chance(often["ports"]))
        ]
        early = [
            self._container(f"init-{number}", ports) | self.some(restartPolicy=(0.5, "Always"))
            for number in range(self.choice([0, 0, 0, 1, 2]))
        ]
        containers = [self._container(f"main-{number}", ports) for number in range(self.choice([1, 1, 2]))]
        affinity = self.some(
            nodeAffinity=(often["nodes"], self.node_affinity),
            podAffinity=(often["affinity"], self._pod_affinity(labels, 0.3)),
            podAntiAffinity=(often["affinity"], self._pod_affinity(labels, 0.5)),
        )
        tolerations = [
            {"key": "spot", "operator": "Exists"},
            {"key": "old", "value": "yes", "effect": self.choice(["PreferNoSchedule", "NoSchedule"])},
            {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"},
            {"operator": "Exists"},
        ]
        spread = self.spread(
            labelSelector=lambda: self._selector(labels), matchLabelKeys=lambda: ["version"] * self.chance(0.25)
        )
        claims = self._claims[namespace]
        rising = list(PRIORITIES)[min(3, (len(self._templates) + self.randrange(5)) // 5)]
        spec = {"containers": containers, "initContainers": early, "affinity": affinity, "hostNetwork": on_host}
        spec |= {"schedulerName": self._scheduler, "terminationGracePeriodSeconds": 3600}
        spec |= self.some(
            tolerations=(0.4, self.sample(tolerations, self.randint(1, 2))),
            nodeSelector=(often["nodes"] / 4, {"disk": "ssd"}),
            topologySpreadConstraints=(often["spread"], spread),
            priorityClassName=(0.9, rising) if self._is_crowded else (0.7, self.choice(list(PRIORITIES))),
            runtimeClassName=(0.15, self.choice(["sandbox", "sandbox", "tolerant"])),
            resourceClaims=(
                often["devices"] / 2,
                [{"name": "gpu", "resourceClaimTemplateName": self.choice(["one", "two", "either"])}],
            ),
            volumes=(
                0.25 * bool(claims),
                lambda: [{"name": "data", "persistentVolumeClaim": {"claimName": self.choice(claims)}}],
            ),
        )
        if self._is_crowded:
            containers[0]["resources"] = {"limits": {"cpu": self.choice(["500m", "1", "1", "2", "3"]), "memory": "1Gi"}}
        if self.chance(0.12):
            # A pod's own amounts may be no less than those of its containers.
            for each in (*early, *containers):
                each["resources"] = {"requests": self.some(cpu=(0.4, "100m"), memory=(0.4, "64Mi"))}
            amounts = self.some(cpu=(0.7, self.choice(["500m", "2"])), memory=(0.6, "1Gi"))
            spec["resources"] = {self.choice(["requests", "limits"]): amounts}
        return spec
