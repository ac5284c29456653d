"""Evaluates selectors over all devices, once for each group of devices that a selector cannot tell apart."""

from collections.abc import Hashable, Sequence

from kubedevice import cel
from kubedevice.allocator.pools import Shelf
from kubedevice.model.slices import SliceDevice


class _Grouping:
    """All devices, grouped by their values of what some selectors read."""

    def __init__(self, shelves: Sequence[Shelf], reads: frozenset[cel.Read]) -> None:
        fingerprint = cel.fingerprint(reads)
        numbers: dict[Hashable, int] = {}
        patterns: dict[tuple[int, ...], int] = {}
        self.examples: list[tuple[str, SliceDevice]] = []
        self.pattern_of: dict[Shelf, int] = {}
        for shelf in shelves:
            driver, groups = shelf.spec.driver, []
            for device in shelf.spec.devices:
                group = numbers.setdefault(fingerprint(driver, device), len(numbers))
                if group == len(self.examples):
                    self.examples.append((driver, device))
                groups.append(group)
            self.pattern_of[shelf] = patterns.setdefault(tuple(groups), len(patterns))
        self.patterns = list(patterns)
        """The distinct sequences of groups that slices have."""


class Selection:
    """What one selector says of every device."""

    def __init__(self, selector: cel.Selector, grouping: _Grouping) -> None:
        self.expression = selector.expression
        self._grouping = grouping
        self._outcomes = [_outcome(selector, driver, device) for driver, device in grouping.examples]
        self._masks: dict[int, tuple[int, int]] = {}
        self.can_raise = any(isinstance(outcome, str) for outcome in self._outcomes)

    def masks(self, shelf: Shelf) -> tuple[int, int]:
        """The devices that match, and those on which the selector fails."""
        pattern = self._grouping.pattern_of[shelf]
        if (masks := self._masks.get(pattern)) is None:
            matching = failing = 0
            for position, group in enumerate(self._grouping.patterns[pattern]):
                if (outcome := self._outcomes[group]) is True:
                    matching |= 1 << position
                elif outcome is not False:
                    failing |= 1 << position
            masks = self._masks[pattern] = matching, failing
        return masks

    def outcome(self, shelf: Shelf, position: int) -> bool | str:
        """Whether the device matches, or the error."""
        return self._outcomes[self._grouping.patterns[self._grouping.pattern_of[shelf]][position]]


def _outcome(selector: cel.Selector, driver: str, device: SliceDevice) -> bool | str:
    try:
        return selector.matches(driver, device)
    except cel.EvaluationError as error:
        return str(error)


class Selections:
    def __init__(self, shelves: Sequence[Shelf]) -> None:
        self._shelves = shelves
        self._groupings: dict[frozenset[cel.Read], _Grouping] = {}
        self._selections: dict[str, Selection] = {}

    def of(self, expression: str) -> Selection:
        if expression not in self._selections:
            selector = cel.compile_selector(expression)
            if selector.reads not in self._groupings:
                self._groupings[selector.reads] = _Grouping(self._shelves, selector.reads)
            self._selections[expression] = Selection(selector, self._groupings[selector.reads])
        return self._selections[expression]


def in_turn(selections: Sequence[Selection], shelf: Shelf) -> tuple[int, int]:
    """Like `Selection.masks`. A device that one selector refuses is not shown to the next, and cannot fail there."""
    matching, failing = shelf.everything, 0
    for selection in selections:
        passed, failed = selection.masks(shelf)
        failing |= matching & failed
        matching &= passed
    return matching, failing
