"""A plain depth-first allocator in which each known defect of upstream's can be turned on.

It decides whether a difference from the oracle is a known defect. That is so only if it gives the oracle's answer on
every node with the release's defects, and our answer without them. docs/reference/allocation.md lists them for users.
"""

from collections import Counter, defaultdict
from contextlib import ExitStack
from enum import Enum
from functools import cache
from itertools import groupby
from math import ceil
from typing import NamedTuple

from kubedevice import cel
from kubedevice.model.codec import from_json
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import SliceDevice


class Defect(Enum):
    """Each has the last release that shows it. `minimal_cases` has a case of each."""

    ADMIN_IS_CHARGED = "admin-is-charged", "1.37"
    LITERAL_CAPACITY_NAMES = "literal-capacity-names", "1.37"
    OLD_GENERATION = "old-generation", "1.37"
    CAPACITY_REQUEST_IGNORED = "capacity-request-ignored", "1.37"
    HELD_GROUPS_IGNORED = "held-groups-ignored", "1.37"
    ALL_SKIPS_FULL_DEVICES = "all-skips-full-devices", "1.36"
    DISTINCT_FORGETS = "distinct-forgets", "1.36"
    MATCH_STAYS_NARROWED = "match-stays-narrowed", "1.36"
    DEVICE_TWICE = "device-twice", "1.35"
    COUNTERS_LEAK = "counters-leak", "1.35"
    CONSTRAINT_LEAKS = "constraint-leaks", "1.35"
    SHARES_PAY_NO_COUNTERS = "shares-pay-no-counters", "1.35"
    POOL_NAMES_COLLIDE = "pool-names-collide", "1.35"
    ALL_CHANGES_ALTERNATIVE = "all-changes-alternative", "1.35"
    ALL_MIXES_SELECTORS = "all-mixes-selectors", "1.35"

    def __init__(self, label, last_release):
        self.label, self.last_release = label, last_release


def defects_of(release):
    return [each for each in Defect if release <= each.last_release]


def allocate(question, node, defects=()):
    """An outcome like the oracle's, with only the devices of each result."""
    try:
        results = _Search(question, node, set(defects)).run()
    except (_Failure, cel.EvaluationError):
        return {"verdict": "error"}
    except _OutOfSteps:
        return {"verdict": "undecided"}
    if results is None:
        return {"verdict": "does-not-fit"}
    return {"verdict": "fits", "allocations": [{"devices": {"results": each}} for each in results]}


BUDGET = 100_000
"""Slots that one search may try to fill. One that runs out is `undecided`, which excuses nothing."""
_GATED_LIST = frozenset(["list"])
"""With its gate off, a list passes a constraint only as the first value, and equals no other."""


class _OutOfSteps(Exception):
    """The budget is spent."""


class _Failure(Exception):
    """An error that stops the pod."""


class _TooMany(_Failure):
    """A claim would have over 32 devices. A later alternative or an earlier claim may still get round that."""


class _Pool(NamedTuple):
    id: tuple[str, str]
    usable: bool
    visible: list[dict] = []
    """The specs of the slices that the node sees."""
    everywhere: list[dict] = []


class _Device(NamedTuple):
    id: tuple[str, str, str]
    fields: dict
    slice_spec: dict
    pool: _Pool

    @property
    def typed(self):
        return from_json(SliceDevice, self.fields)


class _Ask(NamedTuple):
    """A request or an alternative."""

    name: str
    fields: dict
    everything: list[_Device] | None
    """What `All` stands for."""

    @property
    def size(self):
        return self.fields.get("count", 1) if self.everything is None else len(self.everything)


@cache
def _nanos(text):
    return Quantity.parse(text).nanos


def _pool_id(spec):
    return spec["driver"], spec["pool"]["name"]


def _devices(specs):
    return [device for spec in specs for device in spec.get("devices", [])]


def _binds_late(specs):
    return any("bindingConditions" in device for device in _devices(specs))


def _draws(device):
    uses = device.get("consumesCounters", [])
    return Counter({(x["counterSet"], name): _nanos(y["value"]) for x in uses for name, y in x["counters"].items()})


def _sizes(specs):
    sets = [each for spec in specs for each in spec.get("sharedCounters", [])]
    return {(each["name"], name): _nanos(size["value"]) for each in sets for name, size in each["counters"].items()}


def _serves(where, node):
    if "perDeviceNodeSelection" in where:
        return any(_serves(device, node) for device in where["devices"])
    if "nodeSelector" in where:
        [rule] = where["nodeSelector"]["nodeSelectorTerms"][0]["matchExpressions"]
        return (node["metadata"]["labels"][rule["key"]] in rule["values"]) == (rule["operator"] == "In")
    return where.get("allNodes") or where["nodeName"] == node["metadata"]["name"]


def _tolerates(toleration, taint):
    return all(toleration.get(key, taint[key]) == taint[key] for key in ("key", "effect")) and (
        toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value")
    )


def _share(capacity, amount, in_thousandths):
    """What a request takes of one capacity, or None if the policy forbids it."""
    policy = capacity.get("requestPolicy", {})
    if amount is None:
        return _nanos(policy.get("default", capacity["value"]))
    if "validValues" in policy:
        return next((each for each in map(_nanos, policy["validValues"]) if each >= amount), None)
    limits = {name: _nanos(text) for name, text in policy.get("validRange", {}).items()}
    if amount < limits.get("min", 0):
        return limits["min"]
    if "step" in limits:
        unit = 10**6 if in_thousandths else 10**9
        amount, least, step = (ceil(each / unit) for each in (amount, limits["min"], limits["step"]))
        amount = (least + ceil((amount - least) / step) * step) * unit
    return amount if amount <= limits.get("max", amount) else None


class _Search:
    def __init__(self, question, node, defects):
        self.question, self.gates, self.node, self.defects = question, question.gates, node, defects
        self.classes = {each["metadata"]["name"]: each["spec"] for each in question.of_kind("DeviceClass")}
        self.knows_alpha, self.knows_capacity = question.knows_alpha, question.knows_capacity
        self.claims = [each["spec"]["devices"] for each in question.claims]
        self.held, self.shared, self.consumed = set(), Counter(), defaultdict(Counter)
        for claim in question.allocated:
            for result in claim["status"]["allocation"]["devices"]["results"]:
                self.hold(result)
        self.stored_shares = set(self.shared)
        self.pools = self.gather_pools()
        self.devices = [
            _Device((*pool.id, device["name"]), device, spec, pool)
            for pool in self.pools
            for spec in pool.visible
            for device in spec.get("devices", [])
        ]
        self.selected, self.counters_left, self.drawn = {}, {}, defaultdict(Counter)
        self.picks = []
        """Each has the claim's index, the device, whether the pick is charged for it, and the result."""
        self.values = defaultdict(list)
        """By claim and constraint, the values of the picks that it covers."""
        self.remembered = defaultdict(dict)
        """What a defect keeps in the place of `values`."""
        self.steps, self.dead_ends = 0, {}

    def hold(self, result):
        device = result["driver"], result["pool"], result["device"]
        if result.get("adminAccess"):
            return
        if "shareID" in result and self.gates["DRAConsumableCapacity"]:
            self.shared[device] += 1
            self.consumed[device].update({name: _nanos(x) for name, x in result["consumedCapacity"].items()})
        else:
            self.held.add(device)

    def gather_pools(self):
        specs = [each["spec"] for each in self.question.slices]
        pools = [self.pool(pool_id, list(group)) for pool_id, group in groupby(specs, _pool_id)]
        return sorted(filter(None, pools), key=lambda pool: self.knows_capacity and _binds_late(pool.visible))

    def pool(self, pool_id, specs):
        def is_understood(spec):
            uses = (use for device in _devices([spec]) for use in device.get("consumesCounters", []))
            return self.gates.get("DRADeviceCompatibilityGroups") or not any("compatibilityGroups" in x for x in uses)

        def is_seen(spec):
            if not self.gates["DRAPartitionableDevices"] and spec.keys() & {"sharedCounters", "perDeviceNodeSelection"}:
                return False
            is_counters = "sharedCounters" in spec and (self.question.release < "1.37" or not self.knows_capacity)
            return is_understood(spec) and (is_counters or _serves(spec, self.node))

        if Defect.OLD_GENERATION not in self.defects:
            newest = max(each["pool"]["generation"] for each in specs)
            specs = [each for each in specs if each["pool"]["generation"] == newest]
        if not (seen := list(filter(is_seen, specs))):
            return None
        generation = max(each["pool"]["generation"] for each in seen)
        visible = everywhere = [each for each in seen if each["pool"]["generation"] == generation]
        count = visible[0]["pool"]["resourceSliceCount"]
        if len(visible) != count:
            if any(each["pool"]["generation"] > generation for each in specs):
                return None
            everywhere = [each for each in specs if each["pool"]["generation"] == generation and is_understood(each)]
        if len(everywhere) != count or not self.is_valid(visible, everywhere):
            return _Pool(pool_id, False)
        if self.question.release == "1.35" and self.knows_capacity:
            visible = sorted(visible, key=lambda spec: _binds_late([spec]))
        return _Pool(pool_id, True, visible, everywhere)

    def is_valid(self, visible, everywhere):
        names = [device["name"] for device in _devices(visible)]
        sets = [each["name"] for spec in everywhere for each in spec.get("sharedCounters", [])]
        has_counters = all(_draws(device).keys() <= _sizes(everywhere).keys() for device in _devices(everywhere))
        counters_agree = not self.gates["DRAPartitionableDevices"] or (has_counters and len(sets) == len({*sets}))
        return counters_agree and len(names) == len({*names})

    def run(self):
        self.requests = []
        for claim, spec in enumerate(self.claims):
            own = [(claim, self.asks(len(self.requests) + i, each)) for i, each in enumerate(spec["requests"])]
            if sum(min(ask.size for ask in asks) for _, asks in own) > 32:
                raise _Failure
            if not self.knows_capacity and any("distinctAttribute" in each for each in spec.get("constraints", [])):
                raise _Failure
            self.requests += own
        self.selected.clear()
        if not self.serve(0):
            return None
        return [[result for owner, *_, result in self.picks if owner == claim] for claim in range(len(self.claims))]

    def asks(self, number, request):
        if "exactly" in request:
            return [self.ask((number, 0), request["name"], request["exactly"])]
        if not self.gates["DRAPrioritizedList"]:
            raise _Failure
        lag = Defect.ALL_MIXES_SELECTORS in self.defects
        return [
            self.ask((number, max(0, index - lag)), f"{request['name']}/{each['name']}", each)
            for index, each in enumerate(request["firstAvailable"])
        ]

    def ask(self, key, name, fields):
        gated = {
            "adminAccess": "DRAAdminAccess",
            "capacity": "DRAConsumableCapacity",
            "derivedAttributes": "DRADerivedAttributes",
        }
        if Defect.CAPACITY_REQUEST_IGNORED in self.defects and not self.knows_capacity:
            del gated["capacity"]
        if any(field in fields and not self.gates[gate] for field, gate in gated.items()):
            raise _Failure
        if fields.get("allocationMode") != "All":
            return _Ask(name, fields, None)
        if not all(pool.usable for pool in self.pools):
            raise _Failure
        counts_others = Defect.ALL_SKIPS_FULL_DEVICES in self.defects and self.is_charged(fields)
        selected = (each for each in self.devices if self.selects(key, fields, each))
        return _Ask(name, fields, [each for each in selected if self.share(fields, each, counts_others) is not None])

    def is_charged(self, fields):
        return not fields.get("adminAccess") or Defect.ADMIN_IS_CHARGED in self.defects

    def selects(self, key, fields, device):
        if "bindingConditions" in device.fields and not self.gates["DRADeviceBindingConditions"]:
            return False
        if self.question.release == "1.36" and any(map(self.is_gated_list, device.fields["attributes"].values())):
            raise _Failure
        if (key, device.id) not in self.selected:
            selectors = [*self.classes[fields["deviceClassName"]]["selectors"], *fields.get("selectors", [])]
            compiled = (cel.compile_selector(each["cel"]["expression"]) for each in selectors)
            self.selected[key, device.id] = all(each.matches(device.id[0], device.typed) for each in compiled) and (
                "perDeviceNodeSelection" not in device.slice_spec or _serves(device.fields, self.node)
            )
        return self.selected[key, device.id]

    def is_gated_list(self, attribute):
        return not self.gates.get("DRAListTypeAttributes") and any(isinstance(x, list) for x in attribute.values())

    def share(self, fields, device, counts_others):
        """What the request takes of each capacity, or None if that is too much."""
        if not self.gates["DRAConsumableCapacity"]:
            return {}
        wanted = {name: _nanos(each) for name, each in fields.get("capacity", {}).get("requests", {}).items()}
        if Defect.LITERAL_CAPACITY_NAMES not in self.defects:
            wanted = {name.removeprefix(f"{device.id[0]}/"): amount for name, amount in wanted.items()}
        share = {}
        for name, capacity in device.fields["capacity"].items():
            share[name] = _share(capacity, wanted.pop(name, None), self.gates.get("DRAFractionalCapacityRange"))
            used = self.consumed[device.id][name] if counts_others else 0
            if share[name] is None or share[name] + used > _nanos(capacity["value"]):
                return None
        return None if wanted else share

    def serve(self, number):
        """Whether this request and the later ones can be served."""
        if number == len(self.requests):
            return True
        claim, asks = self.requests[number]
        too_large = 0
        for index in range(len(asks)):
            try:
                if self.fill(number, index, 0, 0):
                    return True
            except _TooMany:
                too_large += 1
        if too_large == len(asks) and (number == 0 or self.requests[number - 1][0] == claim):
            raise _TooMany
        return False

    def fill(self, *place):
        """Whether this slot and all later ones can be filled.

        1.35 tries every order of the same devices. A state that has failed fails again, and leaves the same behind.
        """
        self.steps += 1
        if self.steps > BUDGET:
            raise _OutOfSteps
        picks = sorted((claim, result["request"], device.id) for claim, device, _, result in self.picks)
        state = repr((place, picks, self.residue()))
        if state in self.dead_ends:
            self.restore(self.dead_ends[state])
            return False
        if not (found := self.search(*place)):
            self.dead_ends[state] = self.residue()
        return found

    def residue(self):
        """All that bears on the search and does not follow from the picks, since a defect may not take it back."""
        tables = self.counters_left, self.drawn, self.remembered
        return [{key: dict(sorted(own.items())) for key, own in sorted(each.items()) if own} for each in tables]

    def restore(self, residue):
        # In place, since the callbacks that undo earlier picks hold on to these tables.
        self.counters_left |= residue[0]
        for table, saved in zip((self.drawn, self.remembered), residue[1:], strict=True):
            for key in {*table, *saved}:
                table[key].clear()
                table[key].update(saved.get(key, {}))

    def search(self, number, index, slot, start):
        claim, asks = self.requests[number]
        ask = asks[index]
        if slot >= ask.size:
            return ask.size > 0 and self.serve(number + 1)
        if ask.size - slot + sum(owner == claim for owner, *_ in self.picks) > 32:
            raise _TooMany
        if ask.everything is not None:
            following = 0 if Defect.ALL_CHANGES_ALTERNATIVE in self.defects else index
            device = ask.everything[slot]
            return self.is_free(claim, ask, device) and self.try_device(
                claim, ask, device, lambda: self.fill(number, following, slot + 1, 0)
            )
        for position, device in list(enumerate(self.devices))[start:]:
            if not (self.is_free(claim, ask, device) and self.selects((number, index), ask.fields, device)):
                continue
            if self.share(ask.fields, device, self.is_charged(ask.fields)) is None:
                continue
            after = 0 if Defect.DEVICE_TWICE in self.defects else position + 1
            if self.try_device(claim, ask, device, lambda after=after: self.fill(number, index, slot + 1, after)):
                return True
        return False

    def is_free(self, claim, ask, device):
        whole = [(owner, x) for owner, other, _, x in self.picks if other.id == device.id and "shareID" not in x]
        if any(owner == claim for owner, _ in whole):
            return False
        is_taken = device.id in self.held or any("adminAccess" not in result for _, result in whole)
        return ask.fields.get("adminAccess") or not is_taken

    def try_device(self, claim, ask, device, go_on):
        """Takes the device and goes on. If either fails, it gives the device back."""
        declared = "DRAOptionalNodeOperations" in self.node["status"].get("declaredFeatures", [])
        if "skipNodeOperations" in device.slice_spec and self.knows_alpha and not declared:
            return False
        if "consumesCounters" in device.fields and not self.gates["DRAPartitionableDevices"]:
            return False
        is_shareable = self.gates["DRAConsumableCapacity"] and device.fields.get("allowMultipleAllocations")
        is_charged, leaks = self.is_charged(ask.fields), Defect.COUNTERS_LEAK in self.defects
        pays = is_charged and "consumesCounters" in device.fields and not (is_shareable and self.shared[device.id])
        if pays and not (self.is_compatible(device) and self.draw(device)):
            return False
        with ExitStack() as undo:
            if pays and not leaks:
                undo.callback(self.refund, device)
            share = self.share(ask.fields, device, is_charged)
            stays = share is None and Defect.CONSTRAINT_LEAKS in self.defects
            if not self.is_tolerated(ask, device) or not self.constrain(claim, ask, device, undo, stays):
                return False
            if share is None:
                return False
            if pays and leaks and not is_shareable:
                undo.callback(self.refund, device)
            result = dict(zip(("driver", "pool", "device"), device.id, strict=True), request=ask.name)
            if ask.fields.get("adminAccess"):
                result["adminAccess"] = True
            if is_shareable:
                result |= {"shareID": "shared", "consumedCapacity": {x: str(Quantity(y)) for x, y in share.items()}}
            if is_shareable and is_charged:
                self.shared[device.id] += 1
                self.consumed[device.id].update(share)
                undo.callback(self.shared.subtract, [device.id])
                undo.callback(self.consumed[device.id].subtract, share)
            self.picks.append((claim, device, is_charged, result))
            undo.callback(self.picks.pop)
            if found := go_on():
                undo.pop_all()
            return found

    def stored_devices(self, pool):
        in_use = self.held if Defect.SHARES_PAY_NO_COUNTERS in self.defects else self.held | self.stored_shares
        return [each for each in _devices(pool.everywhere) if (*pool.id, each["name"]) in in_use]

    def is_compatible(self, device):
        picked = [other.fields for _, other, is_charged, _ in self.picks if is_charged and other.pool is device.pool]
        others = [*self.stored_devices(device.pool), *picked]
        for use in device.fields["consumesCounters"]:
            uses = [x for y in others for x in y.get("consumesCounters", []) if x["counterSet"] == use["counterSet"]]
            if Defect.HELD_GROUPS_IGNORED in self.defects:
                uses = [each for each in uses if ("compatibilityGroups" in each) == ("compatibilityGroups" in uses[0])]
            if not set.intersection(*({*each.get("compatibilityGroups", [None])} for each in [use, *uses])):
                return False
        return True

    def account_of(self, device):
        return device.id[1] if Defect.POOL_NAMES_COLLIDE in self.defects else device.pool.id

    def draw(self, device):
        account = self.account_of(device)
        if account not in self.counters_left:
            used = sum(map(_draws, self.stored_devices(device.pool)), Counter())
            self.counters_left[account] = {name: x - used[name] for name, x in _sizes(device.pool.everywhere).items()}
        self.drawn[account].update(_draws(device.fields))
        if all(self.drawn[account][name] <= left for name, left in self.counters_left[account].items()):
            return True
        self.refund(device)
        return False

    def refund(self, device):
        self.drawn[self.account_of(device)].subtract(_draws(device.fields))

    def is_tolerated(self, ask, device):
        taints = list(device.fields.get("taints", [])) if self.gates["DRADeviceTaints"] else []
        for rule in self.question.of_kind("DeviceTaintRule") if self.gates["DRADeviceTaintRules"] else ():
            where = rule["spec"]["deviceSelector"]
            if all(where.get(key, x) == x for key, x in zip(("driver", "pool", "device"), device.id, strict=True)):
                taints.append(rule["spec"]["taint"])
        tolerations = ask.fields.get("tolerations", [])
        return all(taint["effect"] == "None" or any(_tolerates(x, taint) for x in tolerations) for taint in taints)

    def constrain(self, claim, ask, device, undo, stays):
        """Adds the device to its constraints. If it `stays`, `undo` does not take it out again."""
        request = ask.name.partition("/")[0]
        for index, constraint in enumerate(self.claims[claim].get("constraints", [])):
            if not {request, ask.name} & {*constraint.get("requests", [request])}:
                continue
            earlier, remembered = self.values[claim, index], self.remembered[claim, index]
            values = self.attribute(ask, device, constraint.get("matchAttribute") or constraint["distinctAttribute"])
            if values == _GATED_LIST and earlier:
                holds = False
            elif "distinctAttribute" in constraint:
                others = remembered.values() if Defect.DISTINCT_FORGETS in self.defects else earlier
                if holds := values and not any(values & each for each in others):
                    remembered[request] = values
                    if not stays:
                        undo.callback(remembered.pop, request, None)
            else:
                values &= remembered.get("stuck", values)
                if stays:
                    remembered["stuck"] = values
                is_stale = earlier and Defect.MATCH_STAYS_NARROWED in self.defects
                if holds := values & remembered["common"] if is_stale else values.intersection(*earlier):
                    remembered["common"] = holds
            if not holds:
                if ask.everything is not None:
                    raise _Failure
                return False
            earlier.append(values)
            undo.callback(earlier.pop)
        return True

    def attribute(self, ask, device, name):
        """Its values, each with its type."""
        for derived in ask.fields.get("derivedAttributes", []):
            if derived["name"] == name:
                compiled = cel.compile_derived(derived["expression"])
                value = compiled.value(cel.view(compiled.reads, device.id[0], device.typed))
                types = {int: "int", bool: "bool", str: "string"}
                values = value if isinstance(value, tuple) else [value]
                return {(types.get(type(each), "version"), str(each)) for each in values}
        published = device.fields["attributes"].get(name.removeprefix(f"{device.id[0]}/"), {})
        if self.is_gated_list(published):
            return _GATED_LIST
        return {
            (kind.removesuffix("s"), str(each))
            for kind, value in published.items()
            for each in (value if isinstance(value, list) else [value])
        }
