"""Evaluates selectors and derived attributes, once for each group of devices that an expression cannot tell apart."""

from collections.abc import Hashable, Sequence
from typing import Any

from kubedevice import cel
from kubedevice.allocator.pools import IndexedSlice
from kubedevice.model.semver import Version
from kubedevice.model.slices import Attribute


class Grouping:
    """All devices, grouped by their values of what some selectors read."""

    def __init__(self, slices: Sequence[IndexedSlice], reads: frozenset[cel.Read]) -> None:
        fingerprint = cel.fingerprint(reads)
        numbers: dict[Hashable, int] = {}
        patterns: dict[tuple[int, ...], int] = {}
        self.views: list[object] = []
        """One device of each group, as selectors see it."""
        self.pattern_of: dict[IndexedSlice, int] = {}
        for indexed in slices:
            driver, groups = indexed.spec.driver, []
            for device in indexed.spec.devices:
                group = numbers.setdefault(fingerprint(driver, device), len(numbers))
                if group == len(self.views):
                    self.views.append(cel.view(reads, driver, device))
                groups.append(group)
            self.pattern_of[indexed] = patterns.setdefault(tuple(groups), len(patterns))
        self.patterns = list(patterns)
        """The distinct sequences of groups that slices have."""
        self.members = [_members_by_group(each) for each in patterns]
        """By pattern, each of its groups with its devices."""


def _members_by_group(pattern: tuple[int, ...]) -> list[tuple[int, int]]:
    found: dict[int, int] = {}
    for position, group in enumerate(pattern):
        found[group] = found.get(group, 0) | 1 << position
    return list(found.items())


class _Test:
    """A selector, or one operand of its `&&`, evaluated on every group."""

    def __init__(self, selector: cel.Selector, grouping: Grouping) -> None:
        self.grouping = grouping
        self._outcomes: list[bool | None] = []
        for view in grouping.views:
            try:
                self._outcomes.append(selector.matches_view(view))
            except cel.EvaluationError:
                self._outcomes.append(None)
        self._masks: dict[int, tuple[int, int]] = {}
        self.can_raise = None in self._outcomes
        self.passes_all = all(self._outcomes)

    def masks(self, indexed: IndexedSlice) -> tuple[int, int]:
        """The devices for which it is true, and those for which it is false."""
        pattern = self.grouping.pattern_of[indexed]
        if (masks := self._masks.get(pattern)) is None:
            true = false = 0
            for group, devices in self.grouping.members[pattern]:
                if outcome := self._outcomes[group]:
                    true |= devices
                elif outcome is False:
                    false |= devices
            masks = self._masks[pattern] = true, false
        return masks


class Selection:
    """What one selector says of every device."""

    def __init__(self, selector: cel.Selector, tests: Sequence[_Test]) -> None:
        self.expression = selector.expression
        self._selector, self._tests = selector, [test for test in tests if not test.passes_all]
        self.groupings = [test.grouping for test in self._tests]
        """Devices that no one of these tells apart get the same answer."""
        self.can_raise = any(test.can_raise for test in tests)
        """If false, it fails on no device."""

    def masks(self, indexed: IndexedSlice) -> tuple[int, int]:
        """The devices that match, and those on which the selector fails. One false operand outweighs any error."""
        matching, refused = indexed.everything, 0
        for test in self._tests:
            true, false = test.masks(indexed)
            matching &= true
            refused |= false
        return matching, indexed.everything & ~(matching | refused)

    def outcome(self, indexed: IndexedSlice, position: int) -> bool | str:
        """Whether the device matches, or the error."""
        try:
            return self._selector.matches(indexed.spec.driver, indexed.spec.devices[position])
        except cel.EvaluationError as error:
            return str(error)


class Derived:
    """What the expression of a derived attribute makes of every device."""

    def __init__(self, derivation: cel.Derivation, grouping: Grouping) -> None:
        self.expression, self._grouping = derivation.expression, grouping
        self._outcomes: list[Attribute | str] = []
        for view in grouping.views:
            try:
                self._outcomes.append(_as_attribute(derivation.value(view)))
            except cel.EvaluationError as error:
                self._outcomes.append(str(error))

    def outcomes(self, indexed: IndexedSlice) -> list[Attribute | str]:
        """By device, its attribute or the error."""
        return [self._outcomes[group] for group in self._grouping.patterns[self._grouping.pattern_of[indexed]]]


def _as_attribute(value: Any) -> Attribute:
    is_list = type(value) is tuple
    kind = type(value[0] if value else "") if is_list else type(value)
    if kind is Version:
        return Attribute(versions=tuple(each.text for each in value)) if is_list else Attribute(version=value.text)
    one, several = {int: ("int_value", "ints"), bool: ("bool_value", "bools"), str: ("string", "strings")}[kind]
    return Attribute(**{several if is_list else one: value})


class Selections:
    """The expressions that have been evaluated over an inventory's devices, by expression."""

    def __init__(self, slices: Sequence[IndexedSlice]) -> None:
        self._slices = slices
        self._groupings: dict[frozenset[cel.Read], Grouping] = {}
        self._tests: dict[str, _Test] = {}
        self._selections: dict[str, Selection] = {}
        self._derived: dict[str, Derived] = {}

    def of(self, expression: str) -> Selection:
        if expression not in self._selections:
            selector = cel.compile_selector(expression)
            # Each operand reads less than the whole, so it has fewer groups, and other selectors may have it too.
            parts = selector.parts if selector.is_cheap else (selector,)
            self._selections[expression] = Selection(selector, [self._test(part) for part in parts])
        return self._selections[expression]

    def _test(self, selector: cel.Selector) -> _Test:
        if (expression := selector.expression) not in self._tests:
            self._tests[expression] = _Test(selector, self._grouping(selector.reads))
        return self._tests[expression]

    def derived(self, expression: str) -> Derived:
        if expression not in self._derived:
            derivation = cel.compile_derived(expression)
            self._derived[expression] = Derived(derivation, self._grouping(derivation.reads))
        return self._derived[expression]

    def _grouping(self, reads: frozenset[cel.Read]) -> Grouping:
        if reads not in self._groupings:
            self._groupings[reads] = Grouping(self._slices, reads)
        return self._groupings[reads]


def in_turn(selections: Sequence[Selection], indexed: IndexedSlice) -> tuple[int, int]:
    """Like `Selection.masks`. A device that one selector refuses is not shown to the next, and cannot fail there."""
    failing = indexed.unreadable if selections else 0
    matching = indexed.everything ^ failing
    for selection in selections:
        passed, failed = selection.masks(indexed)
        failing |= matching & failed
        matching &= passed
    return matching, failing
