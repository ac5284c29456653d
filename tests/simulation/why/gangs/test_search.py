"""Holds "a placement exists" against brute force, which shares no code with the scheduler or the allocator."""

import itertools
import os
import random
import re
from collections import Counter
from typing import NamedTuple

from tests.simulation.why.gangs.typed_fixes import applied
from tests.support.gangs import group, planned
from tests.support.jobs import jobset, replicated
from tests.support.manifests import DRIVER, A, device, device_class, node, pod_spec, resource_slice, template, wish

SEEDS = range(int(os.environ.get("GANG_SEEDS", "80")))
LINKS = "link.example.com"


class Device(NamedTuple):
    name: str
    size: str
    card: int
    uses: frozenset
    """No two devices that are held may share any of these."""


class Node(NamedTuple):
    name: str
    rack: str
    cpus: int
    devices: list


class Role(NamedTuple):
    name: str
    pods: int
    cpus: int
    devices: int
    size: str
    on_one_card: bool
    has_link: bool


class Case(NamedTuple):
    nodes: list
    links: list
    """Each with the rack that reaches it, or None for all."""
    roles: list
    least: int
    in_one_rack: bool


def random_case(seed):
    chance, nodes = random.Random(seed), []
    for index in range(chance.randint(2, 4)):
        name, devices = f"n{index}", []
        for card in range(chance.randint(1, 2)):
            halves = [Device(f"half-{card}-{x}", "half", card, frozenset([(name, card, x)])) for x in (0, 1)]
            whole = Device(f"whole-{card}", "whole", card, halves[0].uses | halves[1].uses)
            devices += chance.choice(([whole], [whole, *halves], [whole, *halves], [*halves, whole]))
        nodes.append(Node(name, chance.choice("ab"), chance.randint(3, 7), devices))
    links = [(f"link-{index}", chance.choice(("a", "b", None))) for index in range(chance.randint(2, 4))]
    roles = []
    for index, pods in enumerate(chance.choice(((3,), (4,), (1, 2), (2, 1), (2, 2), (1, 1, 1), (1, 1, 2)))):
        wants = chance.choice((0, 1, 1, 1, 2)), chance.choice(("", "", "whole", "half")), chance.random() < 0.3
        roles.append(Role(f"r{index}", pods, chance.randint(1, 4), *wants, chance.random() < 0.3))
    least = sum(each.pods for each in roles) - (chance.random() < 0.25)
    case = Case(nodes, links, roles, least, chance.random() < 0.5)
    # A greedy scheduler errs where room is tight, so nodes and cards go for as long as a placement is left.
    for index in range(len(nodes)):
        for card in 1, 0:
            each = case.nodes[index]
            smaller = each._replace(devices=[x for x in each.devices if x.card != card])
            smaller = smaller if smaller.devices else each._replace(cpus=0)
            if exists(tighter := case._replace(nodes=[*case.nodes[:index], smaller, *case.nodes[index + 1 :]])):
                case = tighter
    return case


def options_of(case, role, where):
    """Each set of devices that would do for one pod on the node, by their names, with what it uses up."""
    suitable = [each for each in where.devices if role.size in ("", each.size)]
    links = [[name] for name, rack in case.links if rack in (None, where.rack)] if role.has_link else [[]]
    for picks, link in itertools.product(itertools.combinations(suitable, role.devices), links):
        if not role.on_one_card or len({each.card for each in picks}) <= 1:
            yield {*(each.name for each in picks), *link}, [*(x for each in picks for x in each.uses), *link]


def holds(case, placement):
    """`placement` has a role, a node and what is used up for each pod."""
    uses, cpus = [each for _, _, own in placement for each in own], Counter()
    for role, where, _ in placement:
        cpus[where.name] += role.cpus
    is_together = not case.in_one_rack or len({where.rack for _, where, _ in placement}) <= 1
    return is_together and len(uses) == len(set(uses)) and all(cpus[each.name] <= each.cpus for each in case.nodes)


def exists(case):
    def extends(placement, roles):
        if not holds(case, placement):
            return False
        choices = (
            ((roles[0], x, uses) for x in case.nodes for _, uses in options_of(case, roles[0], x)) if roles else ()
        )
        return not roles or any(extends([*placement, each], roles[1:]) for each in choices)

    pods = [role for role in case.roles for _ in range(role.pods)]
    return any(extends([], some) for some in set(itertools.combinations(pods, case.least)))


def manifests(case):
    objects = [device_class(), device_class("link", LINKS)]
    for each in case.nodes:
        objects.append(node(each.name, {"rack": each.rack, "kubernetes.io/hostname": each.name}, {"cpu": each.cpus}))
        counters = {f"card-{card}": {"h0": 1, "h1": 1} for card in {x.card for x in each.devices}}
        devices = [
            device(x.name, {"size": x.size, "card": x.card}, uses={f"card-{x.card}": {f"h{y[2]}": 1 for y in x.uses}})
            for x in each.devices
        ]
        objects.append(resource_slice([], each.name, f"{each.name}-counters", of=2, counters=counters))
        objects.append(resource_slice(devices, each.name, of=2))
    for name, rack in case.links:
        term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}
        reach = {"nodeSelector": {"nodeSelectorTerms": [term]}} if rack else {"allNodes": True}
        objects.append(resource_slice([device(name)], None, pool=name, driver=LINKS, **reach))
    objects.append(template("link", wish(of="link")))
    jobs = []
    for role in case.roles:
        constraints = [{"matchAttribute": f"{DRIVER}/card"}] * role.on_one_card
        wanted = wish(role.devices or 1, role.size and f'{A}.size == "{role.size}"')
        objects.append(template(role.name, wanted, constraints=constraints))
        templates = [role.name] * bool(role.devices) + ["link"] * role.has_link
        spec = pod_spec(templates=templates, limits={"cpu": role.cpus}, schedulingGroup={"podGroupName": "g"})
        jobs.append(replicated(role.name, role.pods, {"spec": spec}))
    constraints = {"topology": [{"key": "rack"}] * case.in_one_rack}
    return [*objects, group(case.least, schedulingConstraints=constraints), jobset(*jobs)]


def read_placement(case, lines):
    for line in lines:
        name, place, devices = re.fullmatch(r"train-(\w+)-0-\d on (\w+)(?: with (.*))?", line).groups()
        role, where = next(x for x in case.roles if x.name == name), next(x for x in case.nodes if x.name == place)
        yield (
            role,
            where,
            next(y for x, y in options_of(case, role, where) if x == set(devices.split(", ") if devices else ())),
        )


def test_a_placement_is_found_exactly_where_brute_force_finds_one_and_each_fix_reaches_one():
    seen = Counter()
    for seed in SEEDS:
        objects = manifests(case := random_case(seed))
        [workload] = planned(*objects, explain=True).workloads
        found = next((each for each in workload.reasons if each.code == "placement-exists"), None)
        assert (workload.fits or bool(found)) == exists(case), seed
        seen["missed" if found else workload.verdict] += 1
        if found:
            placement = list(read_placement(case, found.details))
            assert holds(case, placement), seed
            assert len(placement) >= case.least, seed
            seen["steered"] += bool(found.fixes)
            for fix in found.fixes:
                assert planned(*applied(fix, objects, {})[0]).workloads[0].fits, (seed, fix)
    print(seen)
    assert min(seen[each] for each in ("fits", "does-not-fit", "missed", "steered")) >= 10, seen
