"""Random clusters and claims, held against a naive allocator that reads the manifests and knows no Problem."""

import os
from collections import Counter
from itertools import combinations
from random import Random
from typing import NamedTuple

import pytest

from kubedevice.allocator import allocation as front_door
from kubedevice.allocator.allocation import allocations
from kubedevice.allocator.demand import Demand
from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.problem import Impossible
from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.allocator.search.solving import traced
from kubedevice.allocator.search.steps import Steps
from kubedevice.allocator.translation import AllocationError
from kubedevice.model.claims import Allocation, ClaimSpec
from kubedevice.model.codec import from_json
from kubedevice.model.core import Node
from kubedevice.model.slices import DeviceClass, ResourceSlice
from tests.support.manifests import DRIVER, A, claim_spec, device, device_class, node, resource_slice, wish

SEEDS = int(os.environ.get("SEARCH_SEEDS", "100"))
NODES = ["node-1", "node-2"]
SELECTORS = {
    None: lambda values: True,
    f"{A}.model == 0": lambda values: values["model"] == 0,
    f"{A}.model > 0": lambda values: values["model"] > 0,
    f"{A}.numa < 2": lambda values: values["numa"] < 2,
}
DERIVED = {
    f"{A}.model": lambda values: values["model"],
    f"({A}.numa + 1) % 3": lambda values: (values["numa"] + 1) % 3,
}
SLOTS, MEMORY = 3, 4


class Gpu(NamedTuple):
    pool: str
    name: str
    card: str
    on: str | None
    values: dict
    slots: int
    shareable: bool
    tainted: bool
    groups: list


class Pick(NamedTuple):
    claim: int
    request: str
    wish: dict
    gpu: Gpu

    @property
    def memory(self):
        return int(self.wish.get("capacity", {}).get("requests", {}).get("memory", MEMORY))

    @property
    def admin(self):
        return self.wish.get("adminAccess", False)

    def value(self, attribute):
        if attribute != "numa" or "derivedAttributes" not in self.wish:
            return self.gpu.values.get(attribute)
        try:
            return DERIVED[self.wish["derivedAttributes"][0]["expression"]](self.gpu.values)
        except KeyError:
            raise Failed from None


class Failed(Exception):
    pass


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.gpus, self.slices, self.held = [], [], []
        self.has_groups, self.derives = random.random() < 0.4, random.random() < 0.5
        for pool, on in (("a", "node-1"), ("b", "node-2"), ("c", None)):
            count = random.randint(1, 2)
            self.slices += [self._slice(pool, on, f"{pool}-{i}", count) for i in range(count)]
        random.shuffle(self.slices)
        for gpu in random.sample(self.gpus, 2):
            pick = Pick(-1, "r0", wish(capacity={"memory": "2"}), gpu)
            self.held += [pick] if self._affordable([pick]) else []
        self.claims = [self._claim() for _ in range(random.randint(1, 2))]

    def _slice(self, pool, on, name, count):
        random, devices = self.random, []
        for i in range(random.randint(1, 3)):
            values = {"model": random.randrange(3)} | ({"numa": random.randrange(3)} if random.random() < 0.9 else {})
            flags = (random.random() < p for p in (0.3, 0.1))
            groups = random.sample("xyz", random.randrange(3)) if self.has_groups else []
            gpu = Gpu(pool, f"{name}-{i}", name, on, values, random.randrange(3), *flags, groups)
            self.gpus.append(gpu)
            taints = [{"key": "sick", "effect": "NoSchedule"}] * gpu.tainted
            uses = {name: {"slots": gpu.slots}} if gpu.slots else None
            fields = {"taints": taints, "allowMultipleAllocations": gpu.shareable}
            devices.append(device(gpu.name, values, {"memory": MEMORY}, uses, **fields))
            for use in devices[-1].get("consumesCounters", ()):
                use["compatibilityGroups"] = groups
        where = {} if on else {"allNodes": True}
        return resource_slice(devices, on, name, pool, of=count, counters={name: {"slots": SLOTS}}, **where)

    def _wish(self, **fields):
        random = self.random
        capacity = {"memory": str(random.randint(1, 3))} if random.random() < 0.5 else None
        tolerations = [{"operator": "Exists"}] * (random.random() < 0.3)
        count, where = random.choice([1, 1, 1, 1, 1, 2, 2, "all"]), random.choice([None, None, *SELECTORS])
        if self.derives and random.random() < 0.6:
            fields["derivedAttributes"] = [{"name": f"{DRIVER}/numa", "expression": random.choice([*DERIVED])}]
        return wish(count, where, capacity=capacity, tolerations=tolerations, **fields)

    def _claim(self):
        random = self.random
        wishes = [
            [self._wish(), self._wish()] if random.random() < 0.3 else self._wish(adminAccess=random.random() < 0.15)
            for _ in range(random.randint(1, 2))
        ]
        names = [f"r{i}" + random.choice(["", "/a0"]) * (type(each) is list) for i, each in enumerate(wishes)]
        constraints = [
            {kind: f"{DRIVER}/{random.choice(['numa', 'model'])}", "requests": random.choice([[], names, names[:1]])}
            for kind in ("matchAttribute", "distinctAttribute")
            if random.random() < (0.5 if self.derives else 0.3)
        ]
        return claim_spec(*wishes, constraints=constraints)

    def ours(self, on):
        nodes = [from_json(Node, node(name)) for name in NODES]
        inventory = Inventory(
            nodes, [from_json(ResourceSlice, each) for each in self.slices], [from_json(DeviceClass, device_class())]
        )
        for gpu in (each.gpu for each in self.held):
            result = {"request": "r0", "driver": DRIVER, "pool": gpu.pool, "device": gpu.name}
            result |= {"shareID": "x", "consumedCapacity": {"memory": "2"}} if gpu.shareable else {}
            inventory.hold(gpu.name, from_json(Allocation, {"devices": {"results": [result]}}))
        demand, view = Demand([from_json(ClaimSpec, each) for each in self.claims], inventory), inventory.view(on)
        try:
            answer = front_door.allocate(demand, view, DEFAULT_BUDGET)
        except AllocationError:
            return "error"
        if answer == Impossible():
            return "no fit"
        made = allocations(demand, view, answer, ["c", "d"][: len(self.claims)])
        return [(claim, each.request, each.device) for claim, own in enumerate(made) for each in own.devices.results]

    def naive(self, on):
        gpus = [each for each in self.gpus if each.on in (on, None)]
        requests = [
            (claim, _wishes(each)) for claim, spec in enumerate(self.claims) for each in spec["devices"]["requests"]
        ]
        try:
            for each in (each for _, wishes in requests for each in wishes.values() if "count" not in each):
                _everything(each, gpus)
            picks = next(self._complete(requests, gpus, []), None)
        except Failed:
            return "error"
        return [(each.claim, each.request, each.gpu.name) for each in picks] if picks else "no fit"

    def _complete(self, requests, gpus, picks):
        if not requests:
            yield picks
            return
        claim, wishes = requests[0]
        for name, each in wishes.items():
            scan = gpus if "count" in each else _everything(each, gpus)
            for more in self._fill(Pick(claim, name, each, None), each.get("count", len(scan) or 1), scan, picks):
                yield from self._complete(requests[1:], gpus, more)

    def _fill(self, blank, count, scan, picks):
        if not count:
            yield picks
            return
        for position, gpu in enumerate(scan if "count" in blank.wish else scan[:1]):
            pick = blank._replace(gpu=gpu)
            if not (self._free(picks, pick) and _selects(pick.wish, gpu)):
                continue
            # `All` comes to its constraints before it looks at the room for a share.
            weightless = pick._replace(wish=pick.wish | {"capacity": {"requests": {"memory": "0"}}})
            is_all = "count" not in pick.wish
            if is_all and self._may_use(picks, weightless) and not self._keeps_constraints([*picks, pick]):
                raise Failed
            if self._may_use(picks, pick) and self._keeps_constraints([*picks, pick]):
                yield from self._fill(blank, count - 1, scan[position + 1 :], [*picks, pick])

    def _free(self, picks, pick):
        rivals = [each.gpu for each in self.held + picks if each.claim == pick.claim or not (pick.admin or each.admin)]
        return pick.gpu.shareable or pick.gpu not in rivals

    def _may_use(self, picks, pick):
        return (not pick.gpu.tainted or pick.wish["tolerations"]) and self._affordable([*picks, pick])

    def _affordable(self, picks):
        paying, slots, memory = [each for each in self.held + picks if not each.admin], Counter(), Counter()
        common = {}
        for gpu in {each.gpu.name: each.gpu for each in paying if each.gpu.slots}.values():
            slots[gpu.card] += gpu.slots
            own = set(gpu.groups or [None])
            common[gpu.card] = common.get(gpu.card, own) & own
        if not all(common.values()):
            return False
        for each in paying:
            memory[each.gpu.name] += each.memory
        return max(slots.values(), default=0) <= SLOTS and max(memory.values(), default=0) <= MEMORY

    def _keeps_constraints(self, picks):
        for claim, spec in enumerate(self.claims):
            for constraint in spec["devices"]["constraints"]:
                match, names = "matchAttribute" in constraint, set(constraint["requests"])
                attribute = constraint["matchAttribute" if match else "distinctAttribute"].split("/")[1]
                covered = [each for each in picks if not names or names & {each.request, each.request.split("/")[0]}]
                values = [each.value(attribute) for each in covered if each.claim == claim]
                if None in values or any((one == other) != match for one, other in combinations(values, 2)):
                    return False
        return True

    def assert_valid(self, on, results):
        picks, counts = [], Counter((claim, name) for claim, name, _ in results)
        wishes = {
            (claim, name): each
            for claim, spec in enumerate(self.claims)
            for request in spec["devices"]["requests"]
            for name, each in _wishes(request).items()
        }
        gpus = {each.name: each for each in self.gpus if each.on in (on, None)}
        assert len(set(results)) == len(results)
        assert [(claim, name.split("/")[0]) for claim, name in counts] == list(
            dict.fromkeys((c, n.split("/")[0]) for c, n in wishes)
        )
        for key, count in counts.items():
            assert count == (wishes[key].get("count") or len(_everything(wishes[key], gpus.values())))
        for claim, name, gpu in results:
            pick = Pick(claim, name, wishes[claim, name], gpus[gpu])
            assert self._free(picks, pick)
            assert _selects(pick.wish, pick.gpu)
            assert self._may_use(picks, pick)
            picks.append(pick)
        assert self._keeps_constraints(picks)


def _wishes(request):
    if "exactly" in request:
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{each['name']}": each for each in request["firstAvailable"]}


def _selects(wish, gpu):
    try:
        return SELECTORS[wish["selectors"][0]["cel"]["expression"] if "selectors" in wish else None](gpu.values)
    except KeyError:
        raise Failed from None


def _everything(wish, gpus):
    return [each for each in gpus if _selects(wish, each)]


@pytest.mark.parametrize("plain_first", [True, False])
def test_allocations_are_the_naive_ones(plain_first, monkeypatch):
    if not plain_first:
        monkeypatch.setattr(front_door, "_solve_once", lambda problem, budget: traced(problem, Steps(budget), False)[0])
    seen = Counter()
    for seed in range(plain_first * SEEDS, (plain_first + 1) * SEEDS):
        world = World(seed)
        for on in NODES:
            answer = world.ours(on)
            assert answer == world.naive(on), (seed, on)
            if fits := isinstance(answer, list):
                world.assert_valid(on, answer)
            seen["fits" if fits else answer] += 1
    assert len(seen) == 3
    assert min(seen.values()) > SEEDS / 20
