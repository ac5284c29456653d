"""Holds the search against brute force where cards are partitioned or shared. ROOM_SEEDS runs more."""

import os
import random
from collections import Counter

import pytest

import kubedevice
from tests.support import manifests as m

SEEDS = int(os.environ.get("ROOM_SEEDS", 40))
SLOTS = 4
PARTITIONS = [range(start, start + size) for size in (1, 2, 4) for start in range(0, SLOTS, size)]


def places(cards, node, size, held, is_shared):
    """Where a pod of that size could be on the node, in the scheduler's order: each a node, a card and some slots."""
    for card in range(cards[node]):
        taken = [slot for place in held if place[:2] == (node, card) for slot in place[2]]
        if is_shared:
            yield from [(node, card, range(size))] * (len(taken) + size <= SLOTS)
        else:
            yield from ((node, card, each) for each in PARTITIONS if len(each) == size and set(taken).isdisjoint(each))


def draw(seed, is_shared):
    dice, held = random.Random(seed), []
    cards = {f"n{i}": dice.randint(1, 2) for i in range(dice.randint(1, 2))}
    for _ in range(min(5, 2 * sum(cards.values()))):
        size = dice.choice((1, 1, 2, 3) if is_shared else (1, 1, 2))
        if found := [each for node in cards for each in places(cards, node, size, held, is_shared)]:
            held.append(dice.choice(found))
    return cards, tuple(held), dice.choice((2, 4, 4))


def fewest_moves(cards, start, wanted, is_shared):
    level, moves = {(start, frozenset())}, 0
    while level:
        if any(any(places(cards, node, wanted, held, is_shared)) for held, _ in level for node in cards):
            return moves
        following = set()
        for held, moved in level:
            for pod in set(range(len(held))) - moved:
                before, after = held[:pod], held[pod + 1 :]
                firsts = (next(places(cards, x, len(held[pod][2]), before + after, is_shared), None) for x in cards)
                following |= {((*before, each, *after), moved | {pod}) for each in firsts if each}
        level, moves = following, moves + 1
    return None


def manifests(cards, held, wanted, is_shared):
    def name_of(card, slots):
        return f"c{card}" if is_shared else f"c{card}-{slots.start}-{len(slots)}"

    yield m.device_class()
    for size in range(1, SLOTS + 1):
        asks = {"capacity": {"slots": str(size)}} if is_shared else {"where": f"{m.A}.size == {size}"}
        yield m.template(f"size-{size}", m.wish(**asks))
    for node, count in cards.items():
        yield m.node(node)
        if is_shared:
            yield m.resource_slice(
                [m.device(f"c{i}", capacity={"slots": SLOTS}, allowMultipleAllocations=True) for i in range(count)],
                node,
            )
            continue
        parts = [(i, each) for i in range(count) for each in PARTITIONS]
        devices = [m.device(name_of(i, x), {"size": len(x)}, uses={f"c{i}": {f"s{j}": 1 for j in x}}) for i, x in parts]
        counters = {f"c{i}": {f"s{j}": 1 for j in range(SLOTS)} for i in range(count)}
        yield from (
            m.resource_slice(devices, node, of=2),
            m.resource_slice([], node, f"{node}-counters", of=2, counters=counters),
        )
    for index, (node, card, slots) in enumerate(held):
        name, entry = f"p{index}", f"size-{len(slots)}"
        share = {
            "shareID": f"00000000-0000-0000-0000-00000000000{index}",
            "consumedCapacity": {"slots": str(len(slots))},
        }
        yield m.holding(name, name_of(card, slots), pool=node, reserved_for=[name], **share if is_shared else {})
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
        status = {"resourceClaimStatuses": [{"name": entry, "resourceClaimName": name}]}
        yield m.running(name, node, meta={"ownerReferences": [owner]}, status=status, templates=[entry])
    yield m.pod("big", templates=[f"size-{wanted}"], meta={"resourceVersion": "7"})


@pytest.mark.parametrize("is_shared", [False, True], ids=["partitioned", "shared"])
def test_the_moves_are_the_fewest(is_shared):
    seen = Counter()
    for seed in range(SEEDS):
        case = (*draw(seed, is_shared), is_shared)
        fewest, plan = fewest_moves(*case), kubedevice.plan(list(manifests(*case)), make_room=True)
        assert (len(plan.moves), plan.fits, plan.room.proven) == (fewest or 0, fewest is not None, True), seed
        seen[fewest] += 1
    assert all(seen[each] for each in (None, 0, 1, 2)), seen
