"""Seeded random clusters and pods, as manifests that are valid for one release."""

import random
from typing import NamedTuple

API = "resource.k8s.io/v1"
GPU, NIC = "gpu.example.com", "nic.example.com"
HOSTNAME = "kubernetes.io/hostname"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
ADMIN_NAMESPACE = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": "default", "labels": {"resource.kubernetes.io/admin-access": "true"}},
}

# The gates that bear on allocation: on by default (+), off by default (-), locked on (=), or absent.
# They are not taken from the product, so that a wrong default there shows as a difference.
RELEASES = ("1.35", "1.36", "1.37")
GATES = {
    "DRAAdminAccess": "+==",
    "DRAPrioritizedList": "++=",
    "DRAResourceClaimDeviceStatus": "++=",
    "DRAResourceClaimGranularStatusAuthorization": " ++",
    "DRAPartitionableDevices": "-++",
    "DRAConsumableCapacity": "-++",
    "DRADeviceBindingConditions": "-++",
    "DRADeviceTaints": "-++",
    "DRADeviceTaintRules": "--+",
    "DRAListTypeAttributes": " --",
    "DRAFractionalCapacityRange": "  -",
    "DRADerivedAttributes": "  -",
    "DRADeviceCompatibilityGroups": "  -",
    "DRAOptionalNodeOperations": "  -",
}
NEEDS = {
    "DRAResourceClaimGranularStatusAuthorization": "DRAResourceClaimDeviceStatus",
    "DRADeviceBindingConditions": "DRAResourceClaimDeviceStatus",
    "DRADeviceTaintRules": "DRADeviceTaints",
    "DRAFractionalCapacityRange": "DRAConsumableCapacity",
    "DRADeviceCompatibilityGroups": "DRAPartitionableDevices",
}
RULE_VERSIONS = {"1.35": "v1alpha3", "1.36": "v1beta2", "1.37": "v1"}

# For each feature: the share of cases that use it, its gate, and whether an object stays valid without its fields.
FEATURES = {
    "selectors": (0.7, None, True),
    "failing selectors": (0.15, None, True),
    "All": (0.3, None, True),
    "matchAttribute": (0.45, None, True),
    "allocated devices": (0.6, None, True),
    "incomplete pools": (0.15, None, True),
    "invalid pools": (0.15, None, True),
    "generations": (0.2, None, True),
    "adminAccess": (0.25, "DRAAdminAccess", True),
    "firstAvailable": (0.4, "DRAPrioritizedList", False),
    "counters": (0.55, "DRAPartitionableDevices", True),
    "perDeviceNodeSelection": (0.35, "DRAPartitionableDevices", False),
    "consumable capacity": (0.5, "DRAConsumableCapacity", True),
    "distinctAttribute": (0.4, "DRAConsumableCapacity", False),
    "binding conditions": (0.3, "DRADeviceBindingConditions", True),
    "taints": (0.45, "DRADeviceTaints", True),
    "taint rules": (0.3, "DRADeviceTaintRules", False),
    "list attributes": (0.5, "DRAListTypeAttributes", False),
    "fractional ranges": (0.7, "DRAFractionalCapacityRange", False),
    "derivedAttributes": (0.5, "DRADerivedAttributes", True),
    "compatibilityGroups": (0.8, "DRADeviceCompatibilityGroups", True),
    "skipNodeOperations": (0.35, "DRAOptionalNodeOperations", True),
}

# In these, A stands for the driver's attributes and C for its capacities.
SELECTORS = [
    'A.model == "big"',
    'A.model != "big" || A.index == 0',
    "A.index < 3",
    "A.index % 2 == 1",
    'A.model.matches("^(big|small)$") && A.index in [0, 1, 2, 5]',
    "has(A.numa) && A.numa == 0",
    "A.?ecc.orValue(true)",
    'A.firmware.isGreaterThan(semver("1.0.0"))',
    'cel.bind(memory, C.memory, memory.compareTo(quantity("16Gi")) >= 0)',
    '"resource.kubernetes.io" in device.attributes',
]
FAILING_SELECTORS = ["A.ecc", "A.numa == 1", "4 / A.index > 1", "A.index > 1 && A.model", 'A.ecc || A.model == "big"']
LIST_SELECTORS = [
    "has(A.links) && A.links.includes(1)",
    'A.model.includes("big")',
    "has(A.modes) && A.modes.includes(true)",
    'has(A.abis) && A.abis.includes(semver("1.2.0"))',
]
DERIVED = [
    "A.index / 2",
    "A.index % 2",
    "A.model",
    'A.model == "big"',
    "A.firmware",
    "A.?numa.orValue(0)",
    "A.numa",
    'C.memory.isGreaterThan(quantity("8Gi")) ? 1 : 0',
]
DERIVED_LISTS = ["[A.index / 2, A.index % 2]", '[string(A.model), "any"]', "[0, 1].filter(i, i < A.index)"]

POLICIES = [
    None,
    {"default": "2"},
    {"default": "2", "validValues": ["2", "4", "8"]},
    {"default": "2", "validRange": {"min": "2"}},
    {"default": "1", "validRange": {"min": "1", "max": "5"}},
    {"default": "2", "validRange": {"min": "2", "step": "2"}},
    {"default": "1", "validRange": {"min": "1", "max": "7", "step": "3"}},
]
FRACTIONAL_POLICIES = [
    {"default": "500m", "validRange": {"min": "500m", "step": "250m"}},
    {"default": "1", "validRange": {"min": "200m", "max": "4200m", "step": "400m"}},
    {"default": "1", "validRange": {"min": "1", "step": "1500m"}},
]
TAINTS = [
    {"key": "example.com/hot", "value": "yes", "effect": "NoSchedule"},
    {"key": "example.com/hot", "value": "very", "effect": "NoExecute"},
    {"key": "example.com/worn", "effect": "NoSchedule"},
    {"key": "example.com/worn", "effect": "None"},
]
TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "example.com/hot", "operator": "Exists"},
    {"key": "example.com/hot", "value": "yes"},
    {"key": "example.com/worn", "effect": "NoSchedule"},
    {"operator": "Exists", "effect": "NoSchedule"},
]


class Case(NamedTuple):
    """A cluster and its new pods. Every pod but the last names its node, since the allocator does not choose one."""

    release: str
    flags: dict[str, bool]
    """What `--feature-gates` would say."""
    manifests: list[dict]

    @property
    def gates(self):
        """Every gate of the release, and whether it is on."""
        return {gate: self.flags.get(gate, state != "-") for gate, state in gate_states(self.release).items()}


def gate_states(release):
    column = RELEASES.index(release)
    return {gate: states[column] for gate, states in GATES.items() if states[column] != " "}


def generate(release, seed):
    return _Generator(release, seed).case()


def manifest(kind, name, api_version=API, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def pod_with_claims(name, specs, node):
    entries = [{"name": f"c{i}", "resourceClaimName": f"{name}-c{i}"} for i in range(len(specs))]
    resources = {"claims": [{"name": each["name"]} for each in entries]}
    spec = {"containers": [{"name": "main", "image": "app:1", "resources": resources}], "resourceClaims": entries}
    if node:
        spec["nodeSelector"] = {HOSTNAME: node}
    claims = [manifest("ResourceClaim", f"{name}-c{i}", spec=each) for i, each in enumerate(specs)]
    return [*claims, manifest("Pod", name, "v1", spec=spec)]


def expression(text, driver):
    return text.replace("A.", f'device.attributes["{driver}"].').replace("C.", f'device.capacity["{driver}"].')


def _selector(text, driver):
    return {"cel": {"expression": expression(text, driver)}}


class _Generator(random.Random):
    def __init__(self, release, seed):
        super().__init__(f"{release}/{seed}")
        self.release = release
        # A stored object keeps its fields when their gate is turned off. A new one loses them.
        self.stored = self.chance(0.3)
        self.gates, self.flags = self.choose_gates()
        self.uses = {name for name, feature in FEATURES.items() if self.chooses(*feature)}
        self.nodes = [f"node-{i}" for i in range(self.choice([1, 2, 2, 3]))]

    def chance(self, probability):
        return self.random() < probability

    def often(self, feature, probability):
        return feature in self.uses and self.chance(probability)

    def choose_gates(self):
        gates, flags, keeps_defaults = {}, {}, self.chance(0.1)
        # Only with many gates off does upstream take its simplest allocator.
        share_on = self.choice([0.9, 0.9, 0.9, 0.5])
        for gate, state in gate_states(self.release).items():
            on = state == "=" or (state == "+" if keeps_defaults else self.chance(share_on))
            gates[gate] = on = on and gates.get(NEEDS.get(gate), True)
            if on != (state != "-") or (self.stored and not on):
                flags[gate] = on
        return gates, flags

    def chooses(self, share, gate, valid_if_dropped):
        if gate and not self.gates.get(gate):
            return gate in self.gates and (self.stored or valid_if_dropped) and self.chance(share / 2)
        return self.chance(share)

    def case(self):
        slices = [each for pool in self.pools() for each in pool]
        objects = [self.device_class(GPU), self.device_class(NIC), *slices, *self.rules(slices), *self.held(slices)]
        count, templates = self.choice([1, 2, 2, 3]), []
        for i in range(count):
            if not templates or self.chance(0.7):
                templates = [self.claim_spec() for _ in range(self.choice([1, 1, 1, 2]))]
            objects += pod_with_claims(f"pod-{i}", templates, self.choice(self.nodes) if i < count - 1 else None)
        for each in objects:
            if self.stored and each["kind"] != "Pod":
                each["metadata"]["resourceVersion"] = "1"
        return Case(self.release, self.flags, [*map(self.node, self.nodes), ADMIN_NAMESPACE, *objects])

    def node(self, name):
        node = manifest("Node", name, "v1", status={"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"}})
        node["metadata"]["labels"] = {HOSTNAME: name, "rack": self.choice("aab")}
        if self.gates.get("DRAOptionalNodeOperations") and self.chance(0.6):
            node["status"]["declaredFeatures"] = ["DRAOptionalNodeOperations"]
        return node

    def device_class(self, driver):
        spec = {"selectors": [_selector(f'device.driver == "{driver}"', driver)]}
        if self.often("selectors", 0.1):
            spec["selectors"].append(self.selector(driver))
        if self.chance(0.2):
            spec["config"] = [{"opaque": {"driver": driver, "parameters": {"from": "class"}}}]
        return manifest("DeviceClass", driver, spec=spec)

    def pools(self):
        for node in self.nodes:
            for driver in (GPU, NIC):
                if self.chance(0.9):
                    yield self.pool(driver, node, lambda node=node: {"nodeName": node})
        if "perDeviceNodeSelection" in self.uses or self.chance(0.3):
            yield self.pool(self.choice([GPU, NIC]), self.choice(["fabric", "switch"]), self.slice_reach)

    def reach(self):
        rack = {"key": "rack", "operator": self.choice(["In", "NotIn"]), "values": [self.choice("ab")]}
        by_rack = {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [rack]}]}}
        return self.choice([{"allNodes": True}, {"nodeName": self.choice(self.nodes)}, by_rack])

    def slice_reach(self):
        return {"perDeviceNodeSelection": True} if self.often("perDeviceNodeSelection", 0.8) else self.reach()

    def pool(self, driver, name, reach):
        sets = [f"card-{i}" for i in range(self.randint(1, 2))] if self.often("counters", 0.7) else []
        grouped, shareable = self.often("compatibilityGroups", 0.8), self.often("consumable capacity", 0.7)
        specs, names = [], (f"dev-{i}" for i in range(100))

        def devices_slice(where, size):
            spec = where | {"devices": [self.device(next(names), sets, grouped, shareable) for _ in range(size)]}
            for device in spec["devices"] if "perDeviceNodeSelection" in spec else ():
                device |= self.reach()
            if self.often("skipNodeOperations", 0.4):
                skipped = [["*"], ["NodeUnprepareResources"], ["NodePrepareResources", "NodeUnprepareResources"]]
                spec["skipNodeOperations"] = self.choice(skipped)
            return spec

        for size in self.choice([[2], [4], [5], [6], [1, 3], [3, 2], [3, 3]]):
            specs.append(devices_slice(reach(), size))
        if sets:
            where = {"allNodes": True} if "perDeviceNodeSelection" in (where := reach()) else where
            specs.append(where | {"sharedCounters": [self.counter_set(each) for each in sets]})
        # In byte order, which is the allocator's, 10 comes before 2.
        suffixes = self.sample([1, 2, 3, 10], len(specs))
        if self.often("invalid pools", 0.35):
            specs.append(self.flaw(specs))
            suffixes.append("flawed")
        count = len(specs)
        if self.often("incomplete pools", 0.35):
            count += self.choice([1, 1, 1, -1]) if count > 1 else 1
        pools = [{"name": name, "generation": 2, "resourceSliceCount": count}] * len(specs)
        if self.often("generations", 0.5):
            specs.append(devices_slice(self.reach() if self.chance(0.3) else reach(), 3))
            other = {"generation": self.choice([1, 1, 3]), "resourceSliceCount": self.choice([1, 1, 2])}
            pools.append({"name": name} | other)
            suffixes.append(11)
        return [
            manifest("ResourceSlice", f"{name}-{driver}-{suffix}", spec={"driver": driver, "pool": pool, **spec})
            for suffix, pool, spec in zip(suffixes, pools, specs, strict=True)
        ]

    def flaw(self, specs):
        """One more slice, which is valid alone and makes its pool invalid."""
        last = specs[-1]
        where = {key: last[key] for key in ("nodeName", "nodeSelector", "allNodes") if key in last} or {
            "allNodes": True
        }
        flaws = [{"devices": [self.device("dev-0", [], False, False)]}]
        if "sharedCounters" in last:
            unknown_counter = {"counterSet": "card-0", "counters": {"lanes": {"value": "1"}}}
            flaws += [
                {"sharedCounters": [self.counter_set("card-0")]},
                {"devices": [self.device("dev-50", [], False, False) | {"consumesCounters": [unknown_counter]}]},
                {
                    "devices": [
                        self.device("dev-50", [], False, False) | {"consumesCounters": [self.use("gone", False)]}
                    ]
                },
            ]
        return where | self.choice(flaws)

    def counter_set(self, name):
        sizes = {"memory": self.choice(["16Gi", "24Gi", "40Gi"]), "engines": self.choice(["3", "4", "7"])}
        return {"name": name, "counters": {counter: {"value": size} for counter, size in sizes.items()}}

    def use(self, counter_set, grouped):
        use = {"counterSet": counter_set, "counters": {"memory": {"value": self.choice(["4Gi", "8Gi", "16Gi"])}}}
        if self.chance(0.5):
            use["counters"]["engines"] = {"value": self.choice("1123")}
        if grouped and self.chance(0.8):
            use["compatibilityGroups"] = self.sample(["mig", "mps", "vgpu"], self.randint(1, 2))
        return use

    def device(self, name, sets, grouped, shareable):
        capacity = {"memory": {"value": self.choice(["8Gi", "16Gi", "16Gi"])}}
        device = {"name": name, "attributes": self.attributes(int(name.removeprefix("dev-"))), "capacity": capacity}
        if sets and self.chance(0.85):
            used = sets if self.chance(0.2) else [self.choice(sets)]
            device["consumesCounters"] = [self.use(each, grouped) for each in used]
        if self.often("consumable capacity", 0.85):
            capacity["cores"] = {"value": self.choice(["8", "8", "10"])}
        if shareable and self.chance(0.7):
            device["allowMultipleAllocations"] = True
            if self.chance(0.85):
                capacity["memory"]["requestPolicy"] = {"default": "2Gi", "validRange": {"min": "1Gi", "step": "1Gi"}}
            policy = self.choice(FRACTIONAL_POLICIES if self.often("fractional ranges", 0.6) else POLICIES)
            if policy and "cores" in capacity:
                capacity["cores"]["requestPolicy"] = policy
        if self.often("taints", 0.3):
            device["taints"] = self.sample(TAINTS, self.choice([1, 1, 2]))
        if self.often("binding conditions", 0.2):
            device |= {
                "bindingConditions": ["example.com/Attached"],
                "bindingFailureConditions": ["example.com/Failed"],
            }
        if self.often("binding conditions", 0.2):
            device["bindsToNode"] = True
        return device

    def attributes(self, index):
        attributes = {
            "index": {"int": index},
            "model": {"string": self.choice(["big", "big", "small"])},
            "firmware": {"version": self.choice(["1.0.0", "1.2.0", "1.2.0", "1.2.0+b7"])},
        }
        if self.chance(0.9):
            attributes["numa"] = {"int": self.randint(0, 1)}
        if self.chance(0.7):
            attributes["ecc"] = {"bool": self.chance(0.7)}
        if self.chance(0.9):
            root = self.choice([0, 0, 1, 2])
            attributes[PCIE_ROOT] = {"int": root} if self.chance(0.05) else {"string": str(root)}
            if self.often("list attributes", 0.5):
                attributes[PCIE_ROOT] = {"strings": self.sample("0123", self.randint(1, 2))}
        if self.often("list attributes", 0.9):
            links = self.sample(range(5), self.randint(1, 3))
            attributes["links"] = {"ints": links} if self.chance(0.8) else {"int": links[0]}
            attributes["modes"] = {"bools": self.sample([True, False], self.choice([1, 1, 2]))}
            attributes["abis"] = {"versions": self.sample(["1.0.0", "1.2.0", "1.2.0+b7", "2.0.0"], self.randint(1, 2))}
        return attributes

    def rules(self, slices):
        for i in range(self.randint(1, 2) if "taint rules" in self.uses and slices else 0):
            spec = self.choice(slices)["spec"]
            where = {"driver": spec["driver"], "pool": spec["pool"]["name"], "device": f"dev-{self.randint(0, 2)}"}
            selector = {key: value for key, value in where.items() if self.chance(0.7)}
            version = f"resource.k8s.io/{RULE_VERSIONS[self.release]}"
            rule = {"deviceSelector": selector, "taint": self.choice(TAINTS)}
            yield manifest("DeviceTaintRule", f"rule-{i}", version, spec=rule)

    def held(self, slices):
        """Claims that are allocated already, each of one device."""
        devices = {
            (each["spec"]["driver"], each["spec"]["pool"]["name"], device["name"]): device
            for each in slices
            for device in each["spec"].get("devices", [])
        }
        for i, ((driver, pool, name), device) in enumerate(devices.items()):
            if not self.often("allocated devices", 0.2):
                continue
            request = {"deviceClassName": driver}
            result = {"request": "held", "driver": driver, "pool": pool, "device": name}
            if self.often("adminAccess", 0.3) and self.gates["DRAAdminAccess"]:
                request["adminAccess"] = result["adminAccess"] = True
            if device.get("allowMultipleAllocations") and self.gates["DRAConsumableCapacity"] and self.chance(0.9):
                amounts = {"memory": self.choice(["2Gi", "6Gi", "8Gi"]), "cores": self.choice("248")}
                result["shareID"] = f"00000000-0000-4000-8000-{i:012}"
                result["consumedCapacity"] = {each: amounts[each] for each in device["capacity"]}
            user = {"apiGroup": "example.com", "resource": "sessions", "name": "earlier", "uid": "earlier"}
            status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
            spec = {"devices": {"requests": [{"name": "held", "exactly": request}]}}
            yield manifest("ResourceClaim", f"held-{i}", spec=spec, status=status)

    def claim_spec(self):
        requests, asks, usual = [], {}, self.choice([GPU, GPU, NIC])
        for name in [f"r{i}" for i in range(self.choice([1, 1, 1, 2, 2, 3]))]:
            if self.often("firstAvailable", 0.6):
                options = [{"name": each} | self.ask(usual) for each in "abc"[: self.randint(2, 3)]]
                requests.append({"name": name, "firstAvailable": options})
                asks |= {f"{name}/{each['name']}": each for each in options}
            else:
                asks[name] = self.ask(usual) | ({"adminAccess": True} if self.often("adminAccess", 0.4) else {})
                requests.append({"name": name, "exactly": asks[name]})
        devices = {"requests": requests}
        names = list(dict.fromkeys([*(each["name"] for each in requests), *asks]))
        kinds = [kind for kind in ("matchAttribute", "distinctAttribute") if self.often(kind, 0.6)]
        if not kinds and self.often("derivedAttributes", 0.6):
            kinds = ["matchAttribute"]
        if kinds:
            devices["constraints"] = [self.constraint(kind, names, asks) for kind in kinds]
        if self.chance(0.15):
            config = {"opaque": {"driver": usual, "parameters": {"from": "claim"}}}
            devices["config"] = [config | ({"requests": [self.choice(names)]} if self.chance(0.7) else {})]
        return {"devices": devices}

    def ask(self, usual):
        """The fields that a request and an alternative have in common."""
        driver = usual if self.chance(0.8) else self.choice([GPU, NIC])
        ask = {"deviceClassName": driver}
        if self.often("All", 0.35):
            ask["allocationMode"] = "All"
        elif self.chance(0.4):
            ask["count"] = 33 if self.chance(0.02) else self.choice([2, 2, 2, 3])
        if self.often("selectors", 0.4) or self.often("failing selectors", 0.4):
            ask["selectors"] = [self.selector(driver) for _ in range(self.choice([1, 1, 1, 2]))]
        if self.often("taints", 0.5) or self.often("taint rules", 0.3):
            ask["tolerations"] = self.sample(TOLERATIONS, self.choice([1, 1, 2]))
        if self.often("consumable capacity", 0.6):
            amounts = {
                "cores": self.choice(["0", "300m", "1", "1100m", "3", "4", "5", "6", "9"]),
                "memory": self.choice(["512Mi", "1500Mi", "4Gi", "5G", "12Gi"]),
            }
            names = self.choice([["cores"], ["cores"], ["memory"], ["cores", "memory"]])
            prefix = f"{driver}/" if self.chance(0.02) else ""
            ask["capacity"] = {"requests": {prefix + name: amounts[name] for name in names}}
        return ask

    def selector(self, driver):
        if self.often("failing selectors", 0.6):
            return _selector(self.choice(FAILING_SELECTORS), driver)
        if self.gates.get("DRAListTypeAttributes") and self.often("list attributes", 0.25):
            return _selector(self.choice(LIST_SELECTORS), driver)
        if self.gates["DRAConsumableCapacity"] and self.often("consumable capacity", 0.15):
            return _selector("device.allowMultipleAllocations", driver)
        return _selector(self.choice(SELECTORS), driver)

    def constraint(self, kind, names, asks):
        requests = self.sample(names, self.randint(1, min(2, len(names)))) if self.chance(0.4) else []
        covered = [ask for name, ask in asks.items() if not requests or {name, name.partition("/")[0]} & {*requests}]
        driver = covered[0]["deviceClassName"]
        published = [PCIE_ROOT, PCIE_ROOT, *(f"{driver}/{each}" for each in ("numa", "model", "firmware", "ecc"))]
        attribute = self.choice(published)
        if self.often("list attributes", 0.6):
            attribute = self.choice([PCIE_ROOT, *(f"{driver}/{each}" for each in ("links", "links", "modes", "abis"))])
        if self.often("derivedAttributes", 0.8):
            attribute = self.choice([f"example.com/{kind}", attribute])
            expressions = DERIVED_LISTS if self.gates["DRAListTypeAttributes"] and self.chance(0.25) else DERIVED
            usual = self.choice(expressions)
            for ask in covered:
                if self.chance(0.9) and all(each["name"] != attribute for each in ask.get("derivedAttributes", [])):
                    text = expression(usual if self.chance(0.8) else self.choice(expressions), ask["deviceClassName"])
                    ask.setdefault("derivedAttributes", []).append({"name": attribute, "expression": text})
        return {kind: attribute} | ({"requests": requests} if requests else {})
