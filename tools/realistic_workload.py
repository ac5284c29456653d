"""The objects of `make-workload realistic`: a busy GPU cluster, as its API server stores it."""

import json
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

Json = dict[str, Any]

API, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"
HOSTNAME, ZONE, PRODUCT = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu.product"
APP = "app.kubernetes.io/name"
GPU_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
OTHER_PODS = 40
DAEMONS = ("kube-proxy", "cilium", "node-exporter", "fluent-bit", "dcgm-exporter", "nvidia-dra-driver")
PRIORITIES = {"": 0, "production": 1000, "system-node-critical": 2000001000}
# product -> (architecture, compute capability, MiB)
MODELS = {
    "NVIDIA H100 80GB HBM3": ("Hopper", "9.0.0", 81559),
    "NVIDIA A100-SXM4-80GB": ("Ampere", "8.0.0", 81920),
    "NVIDIA H200": ("Hopper", "9.0.0", 143771),
}
HOLDINGS = ((4, 2, 1), (4, 2, 1), (4, 1, 1, 1), (2, 2, 2, 1), (2, 2, 1, 1, 1), (1,) * 7)
WORDS = ["search", "ads", "vision", "speech", "ranking", "billing", "maps", "video", "fraud", "chat", "index", "feed"]
VARIABLES = ["LOG_LEVEL", "REGION", "DB_HOST", "CACHE_URL", "OTEL_ENDPOINT", "BUCKET", "WORKERS", "MODEL_PATH"]
# The field by which the API server tells the items of a list apart. Other lists are owned whole.
LIST_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "resourceClaims", "claims"), "name"),
    **dict.fromkeys(("ownerReferences", "reservedFor"), "uid"),
    **dict.fromkeys(("conditions", "addresses"), "type"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "podIPs": "ip",
}
TOKEN = {
    "defaultMode": 420,
    "sources": [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {
            "downwardAPI": {
                "items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]
            }
        },
    ],
}


def fields_v1(value: object, name: str = "") -> Json:
    """The fields of a value, as `managedFields` spells them."""
    if isinstance(value, dict):
        return {f"f:{key}": fields_v1(each, key) for key, each in value.items()}
    if isinstance(value, list) and (key := LIST_KEYS.get(name)):
        return {f'k:{{"{key}":{json.dumps(each[key])}}}': {".": {}} | fields_v1(each) for each in value}
    return {}


def on_node(name: str) -> Json:
    return {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]}


def gpu_request(count: int, expression: str = "") -> Json:
    exactly = {"deviceClassName": DRIVER, "allocationMode": "ExactCount", "count": count}
    selectors = {"selectors": [{"cel": {"expression": expression}}]} if expression else {}
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly | selectors}]}}


@dataclass
class App:
    """What the pods of one controller have in common."""

    name: str
    namespace: str
    owner: Json | None
    labels: Json
    spec: Json
    digest: str
    claim: Json | None = None
    pods: list[str] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.owner["kind"] if self.owner else ""


class Cluster:
    """Makes the objects, from one seed."""

    def __init__(self, nodes: int) -> None:
        self.chance = random.Random(1)
        self.namespaces = [f"{WORDS[i % len(WORDS)]}-{i // len(WORDS)}" for i in range(4 + nodes // 8)]
        self.apps: list[App] = []
        self.daemons = [self.app("DaemonSet", name=name) for name in DAEMONS]
        self.services = [self.app(self.pick(ReplicaSet=80, StatefulSet=8, Job=12)) for _ in range(3 * nodes + 20)]
        kinds = {"ReplicaSet": 45, "Job": 35, "StatefulSet": 15, "": 5}
        self.gpu_apps = {n: [self.app(self.pick(**kinds), n) for _ in range(nodes // 5 + 4)] for n in (1, 2, 4)}
        self.images = [
            {"names": [f"registry.example.com/{name}@sha256:{self.hex(64)}", f"registry.example.com/{name}:v1.{i}"]}
            | {"sizeBytes": self.chance.randrange(10**7, 10**10)}
            for i, name in enumerate(WORDS * 8)
        ]

    def pick(self, **weights: int) -> str:
        return self.chance.choices(list(weights), list(weights.values()))[0]

    def popular(self, apps: list[App]) -> App:
        """A few controllers have hundreds of pods, and most have a handful."""
        return apps[int(len(apps) * self.chance.random() ** 2)]

    def hex(self, digits: int) -> str:
        return f"{self.chance.getrandbits(4 * digits):0{digits}x}"

    def suffix(self, length: int = 5) -> str:
        return "".join(self.chance.choices("bcdfghjklmnpqrstvwxz2456789", k=length))

    def uid(self) -> str:
        return str(uuid.UUID(int=self.chance.getrandbits(128), version=4))

    def time(self) -> str:
        moment = datetime(2026, 9, 1, tzinfo=UTC) + timedelta(seconds=self.chance.randrange(30 * 86400))
        return f"{moment:%Y-%m-%dT%H:%M:%SZ}"

    def stored(self, api_version: str, kind: str, meta: Json, manager: str, reporter: str = "", **rest: Any) -> Json:
        """An object whose spec `manager` wrote, and whose status `reporter` did."""
        created = self.time()
        entry = {"apiVersion": api_version, "fieldsType": "FieldsV1", "operation": "Update", "time": created}
        written = {"metadata": {key: meta[key] for key in meta.keys() - {"name", "namespace"}}} | rest
        status = written.pop("status", None)
        managed = [entry | {"manager": manager, "fieldsV1": fields_v1(written)}]
        if status and reporter:
            fields = fields_v1({"status": status})
            managed.append(entry | {"manager": reporter, "fieldsV1": fields, "subresource": "status"})
        version = str(self.chance.randrange(10**7, 10**8))
        meta = meta | {"creationTimestamp": created, "uid": self.uid(), "resourceVersion": version}
        return {"apiVersion": api_version, "kind": kind, "metadata": meta | {"managedFields": managed}, **rest}

    def container(self, name: str, image: str, cpu: str, memory: str) -> Json:
        variables = self.chance.sample(VARIABLES, self.chance.randrange(1, 4))
        return {
            "name": name,
            "image": f"registry.example.com/{image}:v1.{self.chance.randrange(40)}",
            "imagePullPolicy": "IfNotPresent",
            "env": [{"name": each, "value": self.suffix(12)} for each in variables],
            "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory}},
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
        }

    def app(self, kind: str, gpus: int = 0, name: str = "", expression: str = "") -> App:
        chance, is_daemon = self.chance, kind == "DaemonSet"
        name = name or f"{chance.choice(WORDS)}-{len(self.apps)}"
        namespace = "kube-system" if is_daemon else chance.choice(self.namespaces)
        if gpus:
            cpu, memory = str(gpus * chance.randrange(6, 17)), f"{gpus * chance.randrange(48, 161)}Gi"
        else:
            cpu, memory = f"{50 * chance.randrange(1, 20)}m", f"{64 * chance.randrange(1, 16) + 32}Mi"
        main = self.container("main", name, cpu, memory)
        priority_class = "system-node-critical" if is_daemon else self.pick(**{"": 3, "production": 1})
        lost = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        tolerations = [lost | {"key": f"node.kubernetes.io/{each}"} for each in ("not-ready", "unreachable")]
        spec: Json = {
            "containers": [main],
            "dnsPolicy": "ClusterFirst",
            "enableServiceLinks": True,
            "preemptionPolicy": "PreemptLowerPriority",
            "priority": PRIORITIES[priority_class],
            "restartPolicy": "Never" if kind in ("Job", "") else "Always",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "serviceAccount": "default",
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": [{"operator": "Exists"}] if is_daemon else tolerations,
        }
        if priority_class:
            spec["priorityClassName"] = priority_class
        volume = None
        if is_daemon:
            volume = {"name": "host", "hostPath": {"path": f"/var/lib/{name}", "type": ""}}
        elif chance.random() < 0.25:
            volume = {"name": "config", "configMap": {"name": name, "defaultMode": 420}}
        elif chance.random() < 0.1:
            volume = {"name": "scratch", "emptyDir": {}}
        if volume:
            spec["volumes"], main["volumeMounts"] = [volume], [{"name": volume["name"], "mountPath": "/data"}]
        if kind == "ReplicaSet" and chance.random() < 0.3:
            main["ports"] = [{"name": "http", "containerPort": 8080, "protocol": "TCP"}]
            probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
            main["readinessProbe"] = probe | {"failureThreshold": 3, "successThreshold": 1, "timeoutSeconds": 1}
        if kind == "ReplicaSet" and chance.random() < 0.05:
            spec["containers"].append(self.container("proxy", "envoy", "100m", "128Mi"))
        selector = {"labelSelector": {"matchLabels": {APP: name}}}
        if kind == "ReplicaSet" and chance.random() < 0.05:
            spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
            spec["topologySpreadConstraints"] = [selector | spread]
        elif kind == "ReplicaSet" and chance.random() < 0.05:
            term = {"weight": 100, "podAffinityTerm": selector | {"topologyKey": HOSTNAME}}
            spec["affinity"] = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
        if gpus:
            main["resources"]["claims"] = [{"name": "gpu"}]
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": name}]
            spec["tolerations"] = [GPU_TAINT | {"operator": "Exists"}, *tolerations]
        labels, owner, revision = {APP: name, "team": namespace.split("-")[0]}, None, self.suffix(10)
        if kind:
            owner = {"apiVersion": "batch/v1" if kind == "Job" else "apps/v1", "kind": kind, "uid": self.uid()}
            owner |= {"name": f"{name}-{revision}" if kind == "ReplicaSet" else name}
            owner |= {"controller": True, "blockOwnerDeletion": True}
            labels |= {
                "ReplicaSet": {"pod-template-hash": revision},
                "Job": {"batch.kubernetes.io/job-name": name, "batch.kubernetes.io/controller-uid": owner["uid"]},
            }.get(kind, {"controller-revision-hash": revision})
        claim = gpu_request(gpus, expression) if gpus else None
        self.apps.append(App(name, namespace, owner, labels, spec, self.hex(64), claim))
        return self.apps[-1]

    def pod(self, app: App, node: str = "", address: str = "") -> Json:
        meta: Json = {"namespace": app.namespace, "labels": app.labels}
        spec, token = dict(app.spec), f"kube-api-access-{self.suffix()}"
        if app.owner:
            meta |= {"generateName": f"{app.owner['name']}-", "ownerReferences": [app.owner]}
        if app.kind in ("StatefulSet", ""):
            name = f"{app.name}-{len(app.pods)}"
        else:
            while (name := meta["generateName"] + self.suffix()) in app.pods:
                pass
        app.pods.append(name)
        if app.kind == "StatefulSet":
            meta["labels"] = app.labels | {"statefulset.kubernetes.io/pod-name": name}
            spec |= {"hostname": name, "subdomain": app.name}
        elif app.kind == "DaemonSet":
            spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_node(node)}}
        status = self.running(app, address) if node else self.unschedulable()
        manager = "kube-controller-manager" if app.owner else "kubectl-create"
        reporter = "kubelet" if node else "kube-scheduler"
        pod = self.stored("v1", "Pod", meta | {"name": name}, manager, reporter, spec=spec, status=status)
        # Admission and binding add these, so no manager owns them.
        mount = {"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
        spec["volumes"] = [*spec.get("volumes", ()), {"name": token, "projected": TOKEN}]
        spec["containers"] = [x | {"volumeMounts": [*x.get("volumeMounts", ()), mount]} for x in spec["containers"]]
        if node:
            spec["nodeName"] = node
        return pod

    def running(self, app: App, host: str) -> Json:
        started = self.time()
        address = ".".join(["100", *(str(self.chance.randrange(1, 255)) for _ in range(3))])
        condition = {"status": "True", "lastProbeTime": None, "lastTransitionTime": started}
        containers = [
            {
                "name": each["name"],
                "image": each["image"],
                "imageID": f"{each['image'].split(':')[0]}@sha256:{app.digest}",
                "containerID": f"containerd://{self.hex(64)}",
                "lastState": {},
                "ready": True,
                "restartCount": 0,
                "started": True,
                "state": {"running": {"startedAt": started}},
            }
            for each in app.spec["containers"]
        ]
        kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
        return {
            "phase": "Running",
            "conditions": [condition | {"type": each} for each in kinds],
            "containerStatuses": containers,
            "hostIP": host,
            "hostIPs": [{"ip": host}],
            "podIP": address,
            "podIPs": [{"ip": address}],
            "qosClass": "Burstable",
            "startTime": started,
        }

    def unschedulable(self) -> Json:
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastProbeTime": None}
        condition |= {"lastTransitionTime": self.time(), "message": "cannot allocate all claims"}
        return {"phase": "Pending", "qosClass": "Burstable", "conditions": [condition]}

    def claim(self, app: App, pod: Json, cards: list[int]) -> Json:
        """The claim that was made for the pod from its template. It notes the name in the pod's status."""
        holder = {"name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        meta = {
            "name": f"{holder['name']}-gpu-{self.suffix()}",
            "generateName": f"{holder['name']}-gpu-",
            "namespace": app.namespace,
            "annotations": {"resource.kubernetes.io/pod-claim-name": "gpu"},
            "ownerReferences": [holder | {"apiVersion": "v1", "kind": "Pod", "controller": True}],
        }
        pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": meta["name"]}]
        status = {}
        if node := pod["spec"].get("nodeName"):
            meta["finalizers"] = ["resource.kubernetes.io/delete-protection"]
            results = [{"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{each}"} for each in cards]
            allocation = {"devices": {"results": results}, "nodeSelector": on_node(node)}
            status = {"allocation": allocation, "reservedFor": [holder | {"resource": "pods"}]}
        managers = ("kube-controller-manager", "kube-scheduler")
        return self.stored(API, "ResourceClaim", meta, *managers, spec=app.claim, status=status)

    def node(self, name: str, number: int, address: str, product: str) -> Json:
        labels = {HOSTNAME: name, ZONE: f"zone-{number % 3}", PRODUCT: product.replace(" ", "-")}
        labels |= {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "nvidia.com/gpu.present": "true"}
        labels |= {"topology.kubernetes.io/region": "region-1", "example.com/rack": f"r{number // 25}"}
        annotations = {"node.alpha.kubernetes.io/ttl": "0"}
        annotations |= {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        # Like machines differ by a few pages.
        memory = 2113400000 + 4 * self.chance.randrange(16)
        capacity = {"cpu": "192", "memory": f"{memory}Ki", "pods": "110", "ephemeral-storage": "3749000000Ki"}
        capacity |= {"hugepages-1Gi": "0", "hugepages-2Mi": "0"}
        reasons = {
            "MemoryPressure": "KubeletHasSufficientMemory",
            "DiskPressure": "KubeletHasNoDiskPressure",
            "PIDPressure": "KubeletHasSufficientPID",
            "Ready": "KubeletReady",
        }
        times = {"lastHeartbeatTime": "2026-10-01T00:00:00Z", "lastTransitionTime": self.time()}
        info = {"architecture": "amd64", "operatingSystem": "linux", "osImage": "Ubuntu 24.04.2 LTS"}
        info |= {"bootID": self.uid(), "machineID": self.hex(32), "systemUUID": self.uid()}
        info |= {"kubeletVersion": "v1.34.3", "kubeProxyVersion": "", "kernelVersion": "6.8.0-60-generic"}
        status = {
            "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
            "capacity": capacity,
            "allocatable": capacity | {"cpu": "191450m", "memory": f"{memory - 12000000}Ki"},
            "conditions": [
                times | {"type": kind, "status": str(kind == "Ready"), "reason": reason, "message": f"kubelet: {kind}"}
                for kind, reason in reasons.items()
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": self.chance.sample(self.images, 20),
            "nodeInfo": info | {"containerRuntimeVersion": "containerd://2.1.4"},
        }
        spec = {"providerID": f"example://{self.hex(17)}"}
        meta = {"name": name, "labels": labels, "annotations": annotations}
        return self.stored("v1", "Node", meta, "kubelet", "kubelet", spec=spec, status=status)

    def resource_slice(self, node: Json, product: str) -> Json:
        name, (architecture, capability, mebibytes) = node["metadata"]["name"], MODELS[product]
        devices = [
            {
                "name": f"gpu-{card}",
                "attributes": {
                    "architecture": {"string": architecture},
                    "brand": {"string": "Nvidia"},
                    "cudaComputeCapability": {"version": capability},
                    "driverVersion": {"version": "580.65.6"},
                    "productName": {"string": product},
                    "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{16 + 32 * (card // 2):02x}"},
                    "type": {"string": "gpu"},
                    "uuid": {"string": f"GPU-{self.uid()}"},
                },
                "capacity": {"memory": {"value": f"{mebibytes}Mi"}},
            }
            for card in range(8)
        ]
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"], "controller": True}
        meta = {"name": f"{name}-{DRIVER}-{self.suffix()}", "generateName": f"{name}-{DRIVER}-", "generation": 1}
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
        return self.stored(API, "ResourceSlice", meta | {"ownerReferences": [owner]}, "gpu-kubelet-plugin", spec=spec)

    def machine(self, name: str, number: int) -> Iterator[Json]:
        """A node, its slice, and its pods with their claims."""
        address, product = f"10.{number // 250}.{number % 250}.10", self.chance.choices(list(MODELS), (6, 3, 1))[0]
        yield (node := self.node(name, number, address, product))
        yield self.resource_slice(node, product)
        for app in self.daemons + [self.popular(self.services) for _ in range(OTHER_PODS - len(DAEMONS))]:
            yield self.pod(app, name, address)
        cards = self.chance.sample(range(8), 7)
        for count in self.chance.choice(HOLDINGS):
            app = self.popular(self.gpu_apps[count])
            yield (pod := self.pod(app, name, address))
            yield self.claim(app, pod, sorted(cards.pop() for _ in range(count)))

    def pending(self, number: int) -> Iterator[Json]:
        """A pod like no other, and its claim. Only one that wants a single GPU can fit."""
        expression = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("{40000 + 7 * number}Mi")) >= 0'
        if self.chance.random() < 0.4:
            expression += f' && device.attributes["{DRIVER}"].productName == "{self.chance.choice(list(MODELS))}"'
        gpus = (1, 2, 1, 4, 1, 8)[number % 6]
        app = self.app(self.pick(Job=3, ReplicaSet=1), gpus, expression=expression)
        # One that could preempt would have done so.
        app.spec.pop("priorityClassName", None)
        app.spec["priority"] = 0
        if self.chance.random() < 0.2:
            app.spec["nodeSelector"] = {ZONE: f"zone-{self.chance.randrange(3)}"}
        yield (pod := self.pod(app))
        if gpus == 1:  # it is so new that the scheduler has not tried it
            del pod["status"]["conditions"], pod["metadata"]["managedFields"][1]
        yield self.claim(app, pod, [])

    def policies(self) -> Iterator[Json]:
        """What was applied by hand: namespaces, classes, claim templates and disruption budgets."""
        for name in ("default", "kube-system", *self.namespaces):
            meta = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
            rest = {"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}
            yield self.stored("v1", "Namespace", meta, "kubectl", **rest)
        for name in filter(None, PRIORITIES):
            rest = {"value": PRIORITIES[name], "preemptionPolicy": "PreemptLowerPriority"}
            yield self.stored("scheduling.k8s.io/v1", "PriorityClass", {"name": name}, "kubectl", **rest)
        selectors = [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]
        yield self.stored(API, "DeviceClass", {"name": DRIVER}, "helm", spec={"selectors": selectors})
        for app in (each for each in self.apps if each.pods):
            meta = {"name": app.name, "namespace": app.namespace}
            if app.claim:
                yield self.stored(API, "ResourceClaimTemplate", meta, "helm", spec={"metadata": {}, "spec": app.claim})
            if app.kind in ("ReplicaSet", "StatefulSet") and len(app.pods) > 1 and self.chance.random() < 0.1:
                allowed, pods = self.chance.choice((0, 1, 1, 1, 2)), len(app.pods)
                spec = {"maxUnavailable": allowed, "selector": {"matchLabels": {APP: app.name}}}
                status = {"currentHealthy": pods, "desiredHealthy": pods - allowed, "expectedPods": pods}
                status |= {"disruptionsAllowed": allowed, "observedGeneration": 1}
                managers, meta = ("helm", "kube-controller-manager"), meta | {"generation": 1}
                yield self.stored("policy/v1", "PodDisruptionBudget", meta, *managers, spec=spec, status=status)


def realistic(names: list[str]) -> list[Json]:
    """The objects, in kubectl's order: by kind, namespace and name."""
    cluster = Cluster(len(names))
    items = [each for number, name in enumerate(names) for each in cluster.machine(name, number)]
    items += [each for number in range(3 * len(names) // 10) for each in cluster.pending(number)]
    items += cluster.policies()
    return sorted(items, key=lambda x: (x["kind"], x["metadata"].get("namespace", ""), x["metadata"]["name"]))


def as_kubectl_prints(items: list[Json], indented: bool) -> Iterator[str]:
    """The text of the List, in pieces. Keys are sorted, so `kind` comes after `items`."""
    whole = {"apiVersion": "v1", "items": [0], "kind": "List", "metadata": {"resourceVersion": ""}}
    style: Json = {"indent": 4} if indented else {"separators": (",", ":")}
    head, tail = json.dumps(whole, **style).split("0")
    margin = "\n" + " " * 8 if indented else ""
    for number, each in enumerate(items):
        yield f",{margin}" if number else head
        yield json.dumps(each, sort_keys=True, **style).replace("\n", margin)
    yield tail + "\n"
