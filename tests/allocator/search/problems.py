"""Small random problems. Each has its own mix of features, and most repeat themselves, as real ones do."""

from operator import or_
from random import Random

from kubedevice.allocator.problem import Need, Option, Problem, Rule


def random_problem(seed):
    return _Maker(Random(seed)).problem()


class _Maker:
    def __init__(self, random):
        self.random = random
        features = ["counters", "shares", "match", "distinct", "lists", "admin", "all", "raising", "alternatives"]
        features += ["groups", "derived", "underivable", "counters by request", "admin yields"]
        self.features = {each for each in features if self.chance(0.35)}
        self.cards, self.per_card = random.randint(1, 4), random.randint(2, 3)
        self.size = self.cards * self.per_card
        self.regular = self.chance(0.6)
        self.supply, self.rules = [], []
        self.shareable = self.mask(0.6) if "shares" in self.features else 0
        self.draws = self.counters() if "counters" in self.features else ()
        self.capacities = [[self.resource(each) for each in row] for row in self.by_device(lambda: self.amounts(2, 6))]
        self.masks = [self.mask(random.choice([0.5, 0.8, 1])) for _ in range(3)]
        self.attributes = [self.attribute() for _ in range(2)]
        self.groups = self.compatibility_groups() if "groups" in self.features else ()
        self.by_request = [self.resource(random.randint(1, 5)) for _ in range(self.cards)]

    def chance(self, probability):
        return self.random.random() < probability

    def has(self, feature, probability):
        return feature in self.features and self.chance(probability)

    def by_device(self, make):
        if self.regular and self.chance(0.8):
            return [make() for _ in range(self.per_card)] * self.cards
        return [make() for _ in range(self.size)]

    def mask(self, density):
        return sum(bit << device for device, bit in enumerate(self.by_device(lambda: self.chance(density))))

    def amounts(self, least, most):
        return [self.random.randint(least, most) for _ in range(2)]

    def resource(self, amount):
        self.supply.append(amount)
        return len(self.supply) - 1

    def counters(self):
        usual = self.amounts(1, 4)
        sets = [
            [self.resource(each) for each in (usual if self.chance(0.7) else self.amounts(-1, 5))]
            for _ in range(self.cards)
        ]
        draws = []
        for device, amounts in enumerate(self.by_device(lambda: self.amounts(0, 2))):
            card = device // self.per_card if self.chance(0.95) else 0
            draws.append(tuple(draw for draw in zip(sets[card], amounts, strict=True) if draw[1] or self.chance(0.1)))
        return tuple(draws)

    def compatibility_groups(self):
        """Most devices are on their card's counter set, and some on the next one as well."""
        own = self.by_device(lambda: self.random.choice([1, 1, 2, 2, 3, 3, 4, 5, 6, 0]))
        sets = [
            range(device // self.per_card, self.cards)[: self.random.choice([0, *[1] * 8, 2])]
            for device in range(self.size)
        ]
        return tuple(tuple((number, groups) for number in numbers) for groups, numbers in zip(own, sets, strict=True))

    def derived(self, option, rules):
        """The option with values of its own for some constraints, whose values then include them."""
        shift = self.random.randrange(self.size)
        own = {
            index: self.random.choice([self.attribute(), values[shift:] + values[:shift]])
            for index in option.rules
            if self.has("derived", 0.6) and (values := self.random.choice(self.attributes))
        }
        tables = [own.get(index, rules[index].values) for index in option.rules]
        lacking = sum(1 << device for device in range(self.size) if not all(each[device] for each in tables))
        failing = lacking & option.candidates & self.mask(0.7) if self.has("underivable", 0.6) else 0
        return option._replace(derived=tuple(own.items()), underivable=failing)

    def widened(self, requests, rules):
        """Gives every option its values of the constraints that any derives, and the constraints all of them."""
        options = [each for options in requests for each in options]
        derived = sorted({index for each in options for index, _ in each.derived})

        def complete(option):
            own = {index: rules[index].values for index in derived if index in option.rules} | dict(option.derived)
            return option._replace(derived=tuple(own.items()))

        requests = [[complete(each) for each in options] for options in requests]
        for index, values in (pair for options in requests for each in options for pair in each.derived):
            rules[index] = rules[index]._replace(values=tuple(map(or_, rules[index].values, values)))
        return requests

    def attribute(self):
        if self.chance(0.5):
            return tuple(1 << device // self.per_card for device in range(self.size))
        if "lists" in self.features:
            return tuple(self.by_device(lambda: self.random.randrange(16)))
        return tuple(self.by_device(lambda: self.random.choice([1, 1, 2, 2, 4, 4, 8, 0])))

    def option(self, rules):
        candidates = self.random.choice(self.masks)
        admin, shares = self.has("admin", 0.3), ()
        if self.shareable and not admin:
            amounts = self.amounts(0, 3)
            shares = tuple(
                tuple(zip(own, amounts, strict=True)) if (self.shareable & candidates) >> device & 1 else ()
                for device, own in enumerate(self.capacities)
            )
        if self.has("counters by request", 0.7) and not admin:
            amount = self.random.randint(0, 3)
            shares = tuple(
                (*(shares[device] if shares else ()), (self.by_request[device // self.per_card], amount))
                for device in range(self.size)
            )
        rules = tuple(rule for rule in rules if self.chance(0.8))
        if self.has("all", 0.25):
            everything = self.mask(0.3) & (candidates if self.chance(0.9) else -1)
            return Option(candidates & everything, everything.bit_count(), everything, 0, admin, rules, shares)
        raising = self.mask(0.15) if self.has("raising", 0.3) else 0
        return Option(
            candidates & ~raising, self.random.choice([1, 1, 1, 2, 2, 3]), None, raising, admin, rules, shares
        )

    def problem(self):
        needs, claim = [], 0
        while not needs or sum(need.options[0].size or 1 for need in needs) < self.size * self.random.uniform(0.3, 1):
            kinds = [kind == "distinct" for kind in ("match", "match", "distinct", "distinct") if self.has(kind, 0.6)]
            rules = [Rule(distinct, self.random.choice(self.attributes)) for distinct in kinds]
            requests = [
                [
                    self.derived(self.option(range(len(rules))), rules)
                    for _ in range(self.random.randint(2, 3) if self.has("alternatives", 0.6) else 1)
                ]
                for _ in range(self.random.randint(1, 3))
            ]
            requests = self.widened(requests, rules)
            for _ in range(self.random.choice([1, 1, 2, 3])):
                needs += [Need(claim, tuple(map(self.renumbered, options))) for options in requests]
                self.rules += rules
                claim += self.chance(0.6)
        problem = Problem(
            tuple(needs),
            tuple(self.rules),
            tuple(self.supply),
            self.draws,
            self.shareable,
            self.groups,
            "admin yields" in self.features,
        )
        return self.near_the_limit(problem) if self.has("alternatives", 0.3) else problem

    def renumbered(self, option):
        first = len(self.rules)
        derived = tuple((first + rule, values) for rule, values in option.derived)
        return option._replace(rules=tuple(first + rule for rule in option.rules), derived=derived)

    def near_the_limit(self, problem):
        """The first claim starts by taking many other devices, so that the limit of 32 decides between alternatives."""
        count = self.random.randint(25, 30)
        others = (1 << count) - 1 << self.size
        return problem._replace(
            needs=(Need(0, (Option(others, count, others),)), *(self.padded(need, count) for need in problem.needs)),
            rules=tuple(rule._replace(values=rule.values + (0,) * count) for rule in problem.rules),
            draws=problem.draws and problem.draws + ((),) * count,
            groups=problem.groups and problem.groups + ((),) * count,
        )

    def padded(self, need, count):
        options = [
            each._replace(
                shares=each.shares and each.shares + ((),) * count,
                derived=tuple((rule, values + (0,) * count) for rule, values in each.derived),
            )
            for each in need.options
        ]
        return need._replace(options=tuple(options))
