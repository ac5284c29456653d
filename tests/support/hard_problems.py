"""Families of problems on which a plain depth-first search is lost, with verdicts that are true by construction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import or_
from random import Random
from typing import NamedTuple

from kubedevice.allocator.problem import Draws, Impossible, Need, Option, Problem, Raised, Rule, Solution, members


class Hard(NamedTuple):
    name: str
    problem: Problem
    verdict: type


def span(start: int, stop: int) -> int:
    return (1 << stop) - (1 << start)


def mask(devices: Iterable[int]) -> int:
    return sum(1 << device for device in devices)


def need(devices: int, size: int = 1, *rules: int, claim: int = 0, **fields: object) -> Need:
    return Need(claim, (Option(devices, size, rules=rules, **fields),))


def either(*ways: tuple[int, int], claim: int = 0, rules: tuple[int, ...] = ()) -> Need:
    return Need(claim, tuple(Option(devices, size, rules=rules) for devices, size in ways))


def rule(values: Iterable[int], distinct: bool = False) -> Rule:
    return Rule(distinct, tuple(1 << value for value in values))


def pod(needs: Iterable[Need], rules: Iterable[Rule] = (), **fields: object) -> Problem:
    return Problem(tuple(needs), tuple(rules), **fields)


def counting() -> Iterator[Hard]:
    for n in (16, 32):
        yield Hard(f"{n} of {n - 1}", pod([need(span(0, n - 1), n)]), Impossible)
        yield Hard(f"{n} requests, {n - 1} devices", pod([need(span(0, n - 1))] * n), Impossible)
        two = [need(span(0, n - 1), n // 2 + 1), need(span(0, n - 1), n // 2 - 1)]
        yield Hard(f"two requests for {n} of {n - 1}", pod(two), Impossible)
        yield Hard(f"{n - 1} of {4 * n}, then none", pod([need(span(0, 4 * n), n - 1), need(0)]), Impossible)
        greedy = [need(span(0, 4 * n), n // 2), need(span(0, n // 2), n // 2)]
        yield Hard(f"greedy first request, {4 * n} devices", pod(greedy), Solution)
    yield Hard("4 claims of 32, 127 devices", pod(need(span(0, 127), 32, claim=c) for c in range(4)), Impossible)
    yield Hard(
        "4 claims, each within the last", pod(need(span(0, 128 - 32 * c), 32, claim=c) for c in range(4)), Solution
    )
    yield Hard("32 requests, each within the last", pod(need(span(0, 32 - i)) for i in range(32)), Solution)
    random = Random(1)
    order = random.sample(range(64), 64)
    scattered = [need(mask({order[i], *random.sample(range(64), 5)}), claim=i // 32) for i in range(64)]
    yield Hard("64 requests with scattered selectors", pod(scattered), Solution)


def alternatives() -> Iterator[Hard]:
    eighths = [(span(4 * i, 4 * i + 4) & span(0, 31), 1) for i in range(8)]
    yield Hard("32 requests of 8 alternatives, 31 devices", pod([either(*eighths)] * 32), Impossible)
    late = [either(*[(span(16 * i, 16 * i + 16), 1) for i in range(8)])] * 16 + [need(span(0, 16), 16)]
    yield Hard("alternatives that a last request rules out", pod(late), Solution)
    for small, verdict in ((15, Impossible), (16, Solution)):
        big_or_two = [either((span(8, 8 + small), 2), (span(0, 8), 1))] * 16
        yield Hard(f"16 times two of {small} or one of 8", pod(big_or_two), verdict)
    odd = [(span(5 * i, 5 * i + 5), 2) for i in range(7)]
    yield Hard("15 pairs from 7 models of 5", pod([either(*odd)] * 15), Impossible)
    turned = [either(*odd[i % 7 :], *odd[: i % 7]) for i in range(15)]
    yield Hard("the same, each with its own preferences", pod(turned), Impossible)
    for big, verdict in ((15, Impossible), (16, Solution)):
        limited = [either((span(big, 128), 2), (span(0, big), 1))] * 24
        yield Hard(f"alternatives against the claim limit, {big} large", pod(limited), verdict)


def matches() -> Iterator[Hard]:
    for n in (64, 126):
        numa = rule([*(2 * i // n for i in range(n)), 1])
        yield Hard(
            f"{n} GPUs, the NIC on the last node",
            pod([need(span(0, n), n // 4, 0), need(1 << n, 1, 0)], [numa]),
            Solution,
        )
    for n, roots in ((12, 12), (16, 16), (16, 64), (64, 64)):
        gpus, nics = span(0, roots), span(roots, roots + n)
        pairs = [need(each, 1, i, claim=i // 16) for i in range(n) for each in (gpus, nics)]
        clash = rule([*range(roots), *range(n - 1), 0])
        yield Hard(f"{n} GPU and NIC pairs on {roots} roots, one short", pod(pairs, [clash] * n), Impossible)
    pairs = [need(each, 1, i) for i in range(16) for each in (span(0, 64), span(64, 80 - i))]
    yield Hard("16 pairs, each with fewer NICs", pod(pairs, [rule([*range(64), *range(16)])] * 16), Solution)
    for name, sizes, room, nodes, verdict in (
        ("threes on nodes of 5", [3] * 10, 5, 9, Impossible),
        ("threes and twos on nodes of 4", [2] * 7 + [3] * 5, 4, 8, Impossible),
        ("twos, then fives, on nodes of 7", [2] * 4 + [5] * 4, 7, 4, Solution),
        ("2 to 9 twice on nodes of 11", [*range(2, 10)] * 2, 11, 8, Solution),
        ("even sizes on nodes of 15", [2, 4, 6, 8, 10] * 3 + [10, 8, 6], 15, 8, Impossible),
    ):
        groups = [need(span(0, room * nodes), size, i, claim=i) for i, size in enumerate(sizes)]
        yield Hard(name, pod(groups, [rule(i // room for i in range(room * nodes))] * len(sizes)), verdict)
    # 8 NUMA nodes of 8 roots. Only on the last does every NIC have a root of its own.
    roots = [*range(64), *(i - (i % 8 == 7 and i < 56) for i in range(64))]
    nested = [need(each, 1, i, 8) for i in range(8) for each in (span(0, 64), span(64, 128))]
    yield Hard("8 pairs within one NUMA node", pod(nested, [*[rule(roots)] * 8, rule(i // 8 for i in roots)]), Solution)
    grid = [rule(i // 8 for i in range(64)), rule(i % 8 for i in range(64))]
    chain = [need(span(0, 64) if i < 15 else 1, 1, *range(max(i - 1, 0), min(i + 1, 15))) for i in range(16)]
    yield Hard("a chain of matches on rows and columns", pod(chain, [grid[i % 2] for i in range(15)]), Solution)


def distincts() -> Iterator[Hard]:
    by_four, everything = rule((i // 4 for i in range(128)), True), span(0, 128)
    yield Hard("32 distinct of 31 values", pod([need(span(0, 124), 32, 0)], [by_four]), Impossible)
    yield Hard("32 distinct requests, 31 values", pod([need(span(0, 124), 1, 0)] * 32, [by_four]), Impossible)
    narrowing = [need(span(0, 128 - 4 * i), 1, 0) for i in range(32)]
    yield Hard("32 distinct requests, each with fewer values", pod(narrowing, [by_four]), Solution)
    uneven = rule([*(i % 7 for i in range(125)), 7, 7, 7], True)
    claims = [need(everything, 8, c, claim=c) for c in range(4)]
    yield Hard("4 claims need a value that 3 devices have", pod(claims, [uneven] * 4), Impossible)
    crossed = rule((i % 2 if i < 12 else 2 + i % 30 for i in range(128)), True)
    yield Hard("32 distinct in two attributes", pod([need(everything, 32, 0, 1)], [by_four, crossed]), Impossible)
    roots = rule((i % 32 // 2 if i >= 96 else min(i % 32 // 2, 14) for i in range(128)), True)
    both = [rule(i // 32 for i in range(128)), roots]
    yield Hard("16 distinct roots within one NUMA node", pod([need(everything, 16, 0, 1)], both), Solution)
    pairs = [need(span(0, 64), 1, i, 16) if gpu else need(span(64, 124), 1, i) for i in range(16) for gpu in (1, 0)]
    root = [i % 64 // 2 for i in range(128)]
    switch = rule((each // 2 for each in root), True)
    yield Hard("16 pairs on distinct switches, 15 with NICs", pod(pairs, [*[rule(root)] * 16, switch]), Impossible)
    models = rule((i % 10 for i in range(40)), True)
    halves = [need(each, 5, c, claim=c) for c in range(4) for each in (span(0, 30), span(10, 40) & ~span(15, 20))]
    yield Hard("4 claims of overlapping distinct requests", pod(halves, [models] * 4), Solution)


# By profile: memory slices, where they can start, multiprocessors, and copy engines.
PROFILES = {
    "1g": (1, range(7), 14, 1),
    "1g.wide": (2, (0, 2, 4, 6), 14, 1),
    "2g": (2, (0, 2, 4), 28, 2),
    "3g": (4, (0, 4), 42, 3),
    "4g": (4, (0,), 56, 4),
    "7g": (8, (0,), 98, 7),
}


class Cards:
    """Partitionable GPUs."""

    def __init__(self, count: int, held: Callable[[int], Sequence[int]] = lambda card: ()) -> None:
        """`held` says on which of a card's slices a 1g is in use."""
        self.of = dict.fromkeys(PROFILES, 0)
        self.parents: list[int] = []
        self._draws: list[Draws] = []
        self._supply: list[int] = []
        for card in range(count):
            first, used = len(self._supply), held(card)
            self._supply += [*(int(i not in used) for i in range(8)), 98 - 14 * len(used), 7 - len(used)]
            for profile, (slices, starts, processors, engines) in PROFILES.items():
                for start in starts:
                    self.of[profile] |= 1 << len(self._draws)
                    own = [(first + i, 1) for i in range(start, start + slices)]
                    self._draws.append((*own, (first + 8, processors), (first + 9, engines)))
                    self.parents.append(card)

    def pod(self, needs: Iterable[Need], rules: Iterable[Rule] = ()) -> Problem:
        return pod(needs, rules, supply=tuple(self._supply), draws=tuple(self._draws))

    def wanting(self, counts: dict[str, int], singly: bool = False) -> Problem:
        if singly:
            return self.pod(need(self.of[name]) for name, count in counts.items() for _ in range(count))
        return self.pod(need(self.of[name], count, claim=c) for c, (name, count) in enumerate(counts.items()))


def partitions() -> Iterator[Hard]:
    for n in (4, 8):
        cards = Cards(n)
        exact = {"1g": 2 * n, "2g": n, "3g": n}
        yield Hard(f"{n} cards packed exactly", cards.wanting(exact), Solution)
        yield Hard(f"{n} cards packed exactly, a request each", cards.wanting(exact, singly=True), Solution)
        yield Hard(f"{n} cards, one 1g too many", cards.wanting({"1g": 22, "7g": n - 3}), Impossible)
    yield Hard("8 cards, 5 profiles", cards.wanting({"1g": 12, "1g.wide": 5, "2g": 6, "3g": 3, "4g": 4}), Solution)
    yield Hard("8 cards, no place left for a 2g", cards.wanting({"1g": 4, "2g": 9, "4g": 8}), Impossible)
    yield Hard("16 cards packed exactly", Cards(16).wanting({"1g": 32, "2g": 16, "3g": 16}), Solution)
    used = Cards(8, lambda card: [card] if card < 7 else [])
    yield Hard("8 cards in use, packed exactly", used.wanting({"1g": 12, "2g": 5, "3g": 5, "4g": 3}), Solution)
    yield Hard("8 cards in use, one 2g too many", used.wanting({"1g": 4, "2g": 11, "4g": 4}), Impossible)
    for n, verdict in ((8, Solution), (9, Impossible)):
        sets = [
            need(cards.of[name], size, c, claim=c) for c in range(n) for name, size in (("1g", 1), ("2g", 1), ("3g", 1))
        ]
        yield Hard(
            f"{n} sets of partitions, each on one of 8 cards", cards.pod(sets, [rule(cards.parents)] * n), verdict
        )
    apart = [need(cards.of["1g"], 24), need(cards.of["4g"], 8, 0)]
    yield Hard("partitions on distinct cards", cards.pod(apart, [rule(cards.parents, True)]), Solution)
    choosy = [either((cards.of["3g"], 1), (cards.of["2g"], 1), (cards.of["1g"], 1))] * 30 + [need(cards.of["7g"], 2)]
    yield Hard("30 partitions as large as possible", cards.pod(choosy), Solution)
    choosy = [either((cards.of["3g"], 1), (cards.of["2g"], 2), claim=i // 16) for i in range(17)]
    yield Hard("17 times a 3g or two 2g", cards.pod(choosy), Impossible)


def compatibility_groups() -> Iterator[Hard]:
    """The 1g and 2g partitions are of one group and the 3g and 4g of another. A 1g.wide is in both."""
    names = {"1g": 1, "1g.wide": 3, "2g": 1, "3g": 2, "4g": 2, "7g": 4}

    def grouped(count: int, wanted: dict[str, int], singly: bool = False) -> Problem:
        cards = Cards(count)
        own = {device: names[profile] for profile, devices in cards.of.items() for device in members(devices)}
        groups = tuple(((card, own[device]),) for device, card in enumerate(cards.parents))
        return cards.wanting(wanted, singly)._replace(groups=groups)

    yield Hard("8 cards in groups, packed exactly", grouped(8, {"1g.wide": 12, "1g": 15, "3g": 6}), Solution)
    yield Hard("8 cards in groups, one 1g too many", grouped(8, {"1g": 22, "3g": 9}), Impossible)
    yield Hard("the same in groups, a request each", grouped(8, {"1g": 22, "3g": 9}, singly=True), Impossible)
    # Any two of a set's devices go together, but no three with different groups.
    groups = tuple(((device // 6, (3, 5, 6)[device % 3]),) for device in range(72))
    sorts = [mask(range(sort, 72, 3)) for sort in range(3)]
    for count, verdict in ((16, Solution), (17, Impossible)):
        needs = [need(each, count, claim=claim) for claim, each in enumerate(sorts)]
        yield Hard(f"3 times {count} from 12 sets that take any two groups", pod(needs, groups=groups), verdict)


def derived_attributes() -> Iterator[Hard]:
    def deriving(devices: int, size: int, index: int, values: Rule, claim: int = 0) -> Need:
        return need(devices, size, index, claim=claim, derived=((index, values.values),))

    def joined(*tables: Rule) -> Rule:
        return Rule(tables[0].distinct, tuple(map(or_, *(each.values for each in tables))))

    # One request derives a device's position and the other the position before, on boards of five devices.
    positions = [1 + device + device // 5 for device in range(40)]
    own, before = rule(positions), rule(each - 1 for each in positions)
    for count, verdict in ((16, Solution), (17, Impossible)):
        pairs = [deriving(span(0, 40), 1, i, each, i // 16) for i in range(count) for each in (own, before)]
        yield Hard(
            f"{count} pairs of derived neighbours, 8 boards of 5", pod(pairs, [joined(own, before)] * count), verdict
        )
    rows, columns = rule((i // 4 for i in range(124)), True), rule((i % 31 for i in range(124)), True)
    both = [deriving(span(0, 124), 16, 0, each) for each in (rows, columns)]
    yield Hard("32 distinct of 31 values, derived in two ways", pod(both, [joined(rows, columns)]), Impossible)
    # The first constraint keeps the search from the device on which the second one's attribute fails.
    numa, failing = rule([0] * 31 + [1]), Rule(False, (1,) * 31 + (0,))
    hidden = [need(span(0, 31), 16, 0), need(span(0, 32), 16, 0, 1, underivable=1 << 31)]
    yield Hard("a failing derived attribute that is never reached", pod(hidden, [numa, failing]), Impossible)
    reached = [need(span(0, 64), 16), need(span(0, 16), 15), need(1 << 15, 1, 0, underivable=1 << 15)]
    yield Hard("a derived attribute that fails after a greedy request", pod(reached, [Rule(False, (0,) * 64)]), Raised)


def counters_by_request() -> Iterator[Hard]:
    """Each of 8 links has 16 functions, which take from its bandwidth what their request asks for."""
    for amounts, verdict in (([20] * 8 + [30] * 8 + [50] * 8, Solution), ([30] * 9 + [45] * 12, Impossible)):
        needs = [need(span(0, 128), shares=tuple(((i // 16, each),) for i in range(128))) for each in amounts]
        yield Hard(f"{len(amounts)} functions that draw on 8 links by request", pod(needs, supply=(100,) * 8), verdict)


def sharing(devices: int, room: Sequence[int], amounts: Iterable[Sequence[int]]) -> Problem:
    everything = span(0, devices)
    needs = [
        need(everything, claim=i // 32, shares=tuple(tuple(enumerate(own, d * len(room))) for d in members(everything)))
        for i, own in enumerate(amounts)
    ]
    return pod(needs, supply=tuple(room) * devices, shareable=everything)


def shares() -> Iterator[Hard]:
    yield Hard("32 shares of 41 in 31 devices of 80", sharing(31, [80], [[41]] * 32), Impossible)
    yield Hard(
        "25 different shares over a quarter of 8 devices", sharing(8, [400], [[101 + i] for i in range(25)]), Impossible
    )
    yield Hard(
        "32 shares that fill 8 devices", sharing(8, [80], [[n] for n in (7, 13, 21, 39) for _ in range(8)]), Solution
    )
    yield Hard("shares of 30 and 50 that leave gaps", sharing(12, [70], [[30]] * 13 + [[50]] * 6), Impossible)
    both = [[10, 40]] * 8 + [[20, 10]] * 16 + [[30, 40]] * 8
    yield Hard("32 shares of two capacities", sharing(8, [80, 100], both), Solution)
    yield Hard(
        "16 different shares that pair up", sharing(8, [100], [[n] for n in (*range(30, 38), *range(63, 71))]), Solution
    )
    random = Random(1)
    cuts = [(random.randint(20, 39), random.randint(20, 39)) for _ in range(4)]
    triples = sorted([amount] for a, b in cuts for amount in (a, b, 100 - a - b))
    yield Hard("12 random shares that fill 4 devices", sharing(4, [100], triples), Solution)


def mixed() -> Iterator[Hard]:
    most, last = span(0, 127), 1 << 127
    behind = [need(span(0, 30), 16), need(span(0, 30), 15), need(0, raising=last)]
    yield Hard("an error behind requests that are one short", pod(behind), Impossible)
    after = [need(most, 15), need(span(0, 15), 15), need(0, raising=last)]
    yield Hard("an error after a greedy first request", pod(after), Raised)
    covered = [need(most, 31), need(0, raising=1 << 0)]
    yield Hard("an error that the first picks cover up", pod(covered), Raised)
    unreached = [need(most, 16, raising=last), need(span(0, 16), 16, raising=last)]
    yield Hard("an error that comes before the solution", pod(unreached), Raised)
    everything = span(0, 16)
    yield Hard(
        "All after a greedy first request", pod([need(most, 16), need(everything, 16, everything=everything)]), Solution
    )
    numa, far = rule(i // 64 for i in range(128)), span(64, 72)
    broken = [need(span(0, 64), 12, 0), need(span(0, 12), 12), need(far, 8, 0, everything=far)]
    yield Hard("All breaks a constraint after a greedy request", pod(broken, [numa]), Raised)
    kept = [need(span(64, 128), 24, 0), need(far, 8, 0, everything=far)]
    yield Hard("All keeps a constraint after a greedy request", pod(kept, [numa]), Solution)
    admin = [need(span(0, 63), 32, admin=True), need(span(0, 63), 32, claim=1)]
    yield Hard("admin access leaves a later claim one short", pod(admin), Impossible)
    admin = [need(span(0, 32), 32), need(span(0, 64), 16, claim=1, admin=True), need(span(0, 48), 16, claim=2)]
    yield Hard("admin access between two claims", pod(admin), Solution)
    cards = Cards(8)
    watched = [
        need(span(0, 144), 4, admin=True),
        *(need(cards.of[p], n, claim=1) for p, n in (("1g", 16), ("2g", 8), ("3g", 8))),
    ]
    yield Hard("admin access before 8 cards packed exactly", cards.pod(watched), Solution)


def hard_problems() -> Iterator[Hard]:
    for family in (
        counting,
        alternatives,
        matches,
        distincts,
        partitions,
        compatibility_groups,
        derived_attributes,
        counters_by_request,
        shares,
        mixed,
    ):
        yield from family()
