"""Chooses a pod set's domains as Kueue's topology-aware scheduling does with its default feature gates.

A required or preferred level takes the fullest domain that is enough, and the fewest domains below it. A pod set with
neither fills the smallest gaps first. Nothing here knows of nodes: it is given how many pods each lowest domain takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kubedevice.scheduling.gang import TopologyConstraint

Values = tuple[str, ...]
"""A domain's value of each level, down to its own."""


class Room(NamedTuple):
    """How many workers a lowest domain takes."""

    pods: int
    beside_leader: int | None = None
    """How many it takes once the leader is there, or None if the leader does not fit or there is none."""


class Assignment(NamedTuple):
    """Where a pod set goes."""

    level: int
    """The level of `fitting`: the one that was asked for."""
    fitting: dict[Values, int]
    """How many of the pods each of its domains could take, in whole slices."""
    pods: dict[Values, int] | None = None
    """By lowest domain, in the order of the pods' ranks. None if it does not fit."""
    leader: Values = ()


@dataclass(slots=True)
class _Domain:
    values: Values
    children: list["_Domain"] = field(default_factory=list)
    pods: int = 0
    slices: int = 0
    """Of the outermost size. Below the level of those it stays 0."""
    beside_leader: int | None = None


class _Share(NamedTuple):
    domain: _Domain
    pods: int
    has_leader: bool = False


def level_problem(levels: Sequence[str], constraint: TopologyConstraint) -> str:
    """Why the levels that a pod set names, which the topology all has, do not nest."""
    above = constraint.required or constraint.preferred or levels[0]
    for index, (level, _) in enumerate(constraint.slices):
        if levels.index(level) < levels.index(above) + bool(index):
            return f"its slices ask for the level {level}, which is not below {above}"
        above = level
    return ""


def assign(
    levels: Sequence[str], rooms: Mapping[Values, Room], constraint: TopologyConstraint, count: int, has_leader: bool
) -> Assignment:
    """Assigns `count` workers, less any that are left over from whole slices. With a leader there are no slices."""
    return _Search(levels, rooms, constraint, has_leader).assign(count)


class _Search:
    def __init__(
        self, levels: Sequence[str], rooms: Mapping[Values, Room], constraint: TopologyConstraint, has_leader: bool
    ) -> None:
        named, lowest = constraint.required or constraint.preferred, len(levels) - 1
        self._constraint, self._has_leader, self._fills_gaps = constraint, has_leader, not named
        self._level = levels.index(named) if named else 0 if constraint.slices else lowest
        layers = [(levels.index(level), size) for level, size in constraint.slices] or [(lowest, 1)]
        self._slice_level, self._size = layers[0]
        self._multiples = [next((size for at, size in layers if at >= level), 1) for level in range(len(levels))]
        """Below the level of the slices, a domain takes pods only in multiples of these."""
        self._by_level = [[_Domain(values, [], room.pods, 0, room.beside_leader) for values, room in rooms.items()]]
        for level in range(lowest, -1, -1):
            if level == self._slice_level:
                for domain in self._by_level[0]:
                    domain.slices = domain.pods // self._size
            if level:
                self._by_level.insert(0, self._parents(self._by_level[0], level))

    def _parents(self, domains: list[_Domain], level: int) -> list[_Domain]:
        parents: dict[Values, _Domain] = {}
        multiple = self._multiples[level] if level > self._slice_level else 1
        for child in domains:
            if (parent := parents.get(values := child.values[:-1])) is None:
                parent = parents[values] = _Domain(values)
            parent.children.append(child)
            parent.pods += child.pods - child.pods % multiple
            parent.slices += child.slices
        for parent in parents.values() if self._has_leader else ():
            costs = [each.pods - each.beside_leader for each in parent.children if each.beside_leader is not None]
            parent.beside_leader = parent.pods - min(costs) if costs else None
        return list(parents.values())

    def assign(self, count: int) -> Assignment:
        count -= count % self._size
        fitting = {each.values: self._fitting(each, count) for each in self._by_level[self._level]}
        level, shares = self._widest_shares(count)
        if not shares:
            return Assignment(self._level, fitting)
        for below in range(level + 1, len(self._by_level)):
            if below <= self._slice_level:
                # Down to the slices, all the chosen domains' children compete, whatever each parent was given.
                shares = self._shared_out(self._sorted([x for each in shares for x in each.domain.children]), count)
            else:
                shares = [x for each in shares for x in self._within_slice(each, self._multiples[below])]
        shares.sort(key=lambda each: each.domain.values)
        pods = {each.domain.values: each.pods for each in shares if each.pods}
        return Assignment(self._level, fitting, pods, next((x.domain.values for x in shares if x.has_leader), ()))

    def _fitting(self, domain: _Domain, count: int) -> int:
        if domain.beside_leader is None:
            return min(count, domain.slices * self._size)
        return min(count, domain.beside_leader) + 1

    def _slices(self, domain: _Domain) -> int:
        return domain.beside_leader or 0 if self._has_leader else domain.slices

    def _widest_shares(self, count: int) -> tuple[int, list[_Share]]:
        """One domain of the lowest level that is allowed and has one, or else several."""
        highest = 0 if self._constraint.preferred else self._level
        for level in range(self._level, highest - 1, -1):
            domains = self._by_level[level]
            if self._has_leader:
                enough = [(x.beside_leader, 0, x.values, x) for x in domains if x.beside_leader is not None]
            else:
                enough = [(x.slices, x.pods, x.values, x) for x in domains]
            if best := min((each for each in enough if each[0] * self._size >= count), default=None):
                return level, [_Share(best[3], count, self._has_leader)]
        if self._constraint.required:
            return highest, []
        domains = self._sorted(self._by_level[highest])
        if self._has_leader:
            roomiest = sorted(domains, key=lambda each: (-self._slices(each), each.values))
            first = _for_leader(roomiest, count)
            domains = sorted(domains, key=lambda each: each is not first)
        return highest, self._shared_out(domains, count)

    def _sorted(self, domains: list[_Domain]) -> list[_Domain]:
        sign = 1 if self._fills_gaps else -1
        return sorted(domains, key=lambda each: (sign * each.slices, each.pods, each.values))

    def _shared_out(self, domains: list[_Domain], count: int) -> list[_Share]:
        """Gives the leader and the slices to those domains, or nothing if they are too small."""
        if not self._has_leader:
            return self._filled([(each, each.slices * self._size) for each in domains], count)
        if not (first := _for_leader(domains, count)):
            return []
        others = [each for each in domains if each is not first]
        if (beside := self._slices(first)) >= count:
            enough = (x for x in (first, *others) if x.beside_leader is not None and x.beside_leader >= count)
            return [_Share(min(enough, key=self._slices), count, True)]
        return [_Share(first, beside, True), *self._filled([(each, each.pods) for each in others], count - beside)]

    def _within_slice(self, share: _Share, multiple: int) -> list[_Share]:
        children = self._sorted(share.domain.children)
        return self._filled([(each, each.pods - each.pods % multiple) for each in children], share.pods)

    def _filled(self, rooms: list[tuple[_Domain, int]], count: int) -> list[_Share]:
        """Fills the domains in order. The last pods go to the smallest that takes them all."""
        shares: list[_Share] = []
        for index, (domain, room) in enumerate(rooms):
            if room >= count:
                last = min((each for each in rooms[index:] if each[1] >= count), key=lambda each: each[1])
                return [*shares, _Share(last[0], count)]
            shares.append(_Share(domain, room))
            count -= room
        return []


def _for_leader(domains: list[_Domain], count: int) -> _Domain | None:
    """The first in which the leader leaves enough room for the workers in all of them."""
    spare = sum(each.pods for each in domains) - count
    return next((x for x in domains if x.beside_leader is not None and x.pods - x.beside_leader <= spare), None)
