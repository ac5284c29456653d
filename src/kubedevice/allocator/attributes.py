"""The values that a constraint compares, whether a driver publishes them or a request derives them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubedevice.allocator.capacity import other_spelling
from kubedevice.allocator.pools import IndexedSlice
from kubedevice.allocator.selection import Derived
from kubedevice.model.claims import Constraint
from kubedevice.model.configuration import Configuration
from kubedevice.model.releases import LIST_ATTRIBUTES
from kubedevice.model.slices import Attribute

Source = Derived | None
"""Where a request gets an attribute from. None is what the driver publishes."""


class Column(NamedTuple):
    """One source's values on a node."""

    values: tuple[int, ...]
    """By device, a bitmask."""
    present: int
    """The devices that have any."""
    failing: int
    """The devices on which looking for the value is an error."""
    gated: int
    """The devices with a list while its gate is off. A constraint takes one only as its first, and equal to none."""


class Columns(NamedTuple):
    """A constraint's attribute on one node. Values are numbered as they first appear, so that nodes look alike."""

    by_source: dict[Source, Column]
    numbered: list[Attribute]

    @property
    def has_gated_lists(self) -> bool:
        return any(each.gated for each in self.by_source.values())


def attribute_of(constraint: Constraint) -> str:
    return constraint.match_attribute or constraint.distinct_attribute


def outcomes(source: Source, name: str, indexed: IndexedSlice) -> Sequence[Attribute | str | None]:
    """By device, its attribute, or the error, or None if it has none."""
    if source:
        return source.outcomes(indexed)
    driver = indexed.spec.driver
    other = other_spelling(driver, name)
    return [each.attributes.get(name) or each.attributes.get(other) for each in indexed.spec.devices]


def columns(
    name: str,
    sources: Sequence[Source],
    slices: Sequence[IndexedSlice],
    configuration: Configuration,
) -> Columns:
    """`slices` are those of one node, in search order."""
    release, has_lists = configuration.release, configuration.enables(LIST_ATTRIBUTES)
    bits: dict[Attribute, int] = {}
    numbered: list[Attribute] = []
    by_source = {}
    for source in sources:
        values: list[int] = []
        present = failing = gated = 0
        for indexed in slices:
            for outcome in outcomes(source, name, indexed):
                mask, bit = 0, 1 << len(values)
                is_gated = not has_lists and isinstance(outcome, Attribute) and outcome.members
                if isinstance(outcome, str) or (is_gated and release.fails_on_gated_lists):
                    failing |= bit
                elif outcome is not None and not is_gated:
                    for value in _single_values(outcome, release.ignores_build_metadata):
                        if value not in bits:
                            bits[value] = 1 << len(numbered)
                            numbered.append(value)
                        mask |= bits[value]
                elif outcome is not None:
                    mask = 1 << len(numbered)
                    numbered.append(outcome)
                    gated |= bit
                present |= bit if mask else 0
                values.append(mask)
        by_source[source] = Column(tuple(values), present, failing, gated)
    return Columns(by_source, numbered)


def _single_values(attribute: Attribute, ignores_build_metadata: bool) -> Iterator[Attribute]:
    """Constraints compare type and value, and versions by their text."""
    if attribute.int_value is not None or attribute.bool_value is not None or attribute.string is not None:
        yield attribute
        return
    yield from (Attribute(int_value=each) for each in attribute.ints or ())
    yield from (Attribute(bool_value=each) for each in attribute.bools or ())
    yield from (Attribute(string=each) for each in attribute.strings or ())
    for version in filter(None, (attribute.version, *(attribute.versions or ()))):
        yield Attribute(version=version.partition("+")[0] if ignores_build_metadata else version)
