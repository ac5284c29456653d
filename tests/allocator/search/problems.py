"""Small random problems. Each has its own mix of features, and most repeat themselves, as real ones do."""

from random import Random

from kubedevice.allocator.problem import Need, Option, Problem, Rule


def random_problem(seed):
    return _Maker(Random(seed)).problem()


class _Maker:
    def __init__(self, random):
        self.random = random
        features = ["counters", "shares", "match", "distinct", "lists", "admin", "all", "raising", "alternatives"]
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
                    self.option(range(len(rules)))
                    for _ in range(self.random.randint(2, 3) if self.has("alternatives", 0.6) else 1)
                ]
                for _ in range(self.random.randint(1, 3))
            ]
            for _ in range(self.random.choice([1, 1, 2, 3])):
                for options in requests:
                    own = [
                        each._replace(rules=tuple(len(self.rules) + rule for rule in each.rules)) for each in options
                    ]
                    needs.append(Need(claim, tuple(own)))
                self.rules += rules
                claim += self.chance(0.6)
        problem = Problem(tuple(needs), tuple(self.rules), tuple(self.supply), self.draws, self.shareable)
        return self.near_the_limit(problem) if self.has("alternatives", 0.3) else problem

    def near_the_limit(self, problem):
        """The first claim starts by taking many other devices, so that the limit of 32 decides between alternatives."""
        count = self.random.randint(25, 30)
        others = (1 << count) - 1 << self.size
        return problem._replace(
            needs=(Need(0, (Option(others, count, others),)), *(self.padded(need, count) for need in problem.needs)),
            rules=tuple(rule._replace(values=rule.values + (0,) * count) for rule in problem.rules),
            draws=problem.draws and problem.draws + ((),) * count,
        )

    def padded(self, need, count):
        options = [each._replace(shares=each.shares and each.shares + ((),) * count) for each in need.options]
        return need._replace(options=tuple(options))
