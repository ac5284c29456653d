"""The budget. It counts work, not seconds, so that the answer is the same on every machine."""

DEFAULT_BUDGET = 500_000


class Exhausted(Exception):
    """The search has used up its budget."""


class Steps:
    """The budget of one search. A step is about as much work as trying one device: a few microseconds."""

    def __init__(self, budget: int) -> None:
        self.left = budget

    def spend(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise Exhausted
