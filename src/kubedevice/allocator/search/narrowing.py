"""Drops what can be in no solution, and separates tasks that have nothing to do with each other."""

from collections.abc import Hashable

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.masks import merged, union
from kubedevice.allocator.search.situation import Group, Situation, groups, narrowed, reach
from kubedevice.allocator.search.tables import ORDINARY, Attribute, Tables, Task


class Narrowing:
    """Simplifies situations by dropping what can be in no solution, and splits them into independent parts."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._domains: dict[Hashable, int] = {}
        self._linked: dict[int, int] = {}

    def tightened(self, situation: Situation) -> Situation | None:
        """Without the ways that have too few devices, and the values that cannot serve their group even alone."""
        tasks = situation.tasks
        while True:
            self._tables.steps.spend(1 + len(tasks) // 2)
            tasks = tuple([tuple([way for way in task if way.mask.bit_count() >= way.size]) for task in tasks])
            if not all(tasks):
                return None
            domains = {}
            for rule, group in groups(tasks).items():
                domain = self._domain(self._tables.attributes[rule], self._as_derived(rule, group, tasks), tasks)
                if domain != group.domain or not domain & domain - 1:
                    domains[rule] = domain
            if not domains:
                return situation.only(tasks)
            tasks = narrowed(tasks, domains)

    def components(self, tasks: tuple[Task, ...]) -> list[list[int]]:
        """Tasks are together if they are linked by devices, resources or constraints."""
        first_rule = self._tables.devices.bit_length()
        marks = []
        for task in tasks:
            mark = 0
            for way in task:
                mark |= way.mask | self._cards_of(way.mask & way.kind.costly)
                for rule, _, _ in way.matches:
                    mark |= 1 << first_rule + rule
            marks.append(mark)
        parts = merged(marks)
        self._tables.steps.spend(len(parts) * len(tasks) // 50)
        return [[index for index, mark in enumerate(marks) if mark & part] for part in parts]

    def _cards_of(self, devices: int) -> int:
        if devices not in self._linked:
            self._linked[devices] = union(
                [card.devices for card in self._tables.packed.cards if card.devices & devices]
            )
        return self._linked[devices]

    def _as_derived(self, rule: int, group: Group, tasks: tuple[Task, ...]) -> Group:
        """Where requests see different values, keeps those that each of them sees on its own devices."""
        domain = group.domain
        for index in group.bound if rule in self._tables.derived else ():
            self._tables.steps.spend(1)
            domain &= union([own.among(way.mask) for way in tasks[index] for i, _, own in way.matches if i == rule])
        return group if domain == group.domain else group._replace(domain=domain)

    def _domain(self, attribute: Attribute, group: Group, tasks: tuple[Task, ...]) -> int:
        if not group.bound:
            devices = union([reach(tasks[index]) for index in group.touched])
            return union([1 << value for value in members(group.domain) if attribute.having[value] & devices])
        wants = [wanted(tasks[index]) for index in group.bound]
        apart = [
            want for index, want in zip(group.bound, wants, strict=True) if is_exclusive(self._tables, tasks[index])
        ]
        if len(apart) > 1:
            for part in merged(mask for mask, _ in apart):
                wants.append((part, sum([size for mask, size in apart if mask & part])))
        key = attribute, group.domain, frozenset(wants)
        if key not in self._domains:
            self._tables.steps.spend(group.domain.bit_count() * len(key[2]) // 16)
            values = list(members(group.domain))
            for mask, size in key[2]:
                values = [value for value in values if (mask & attribute.having[value]).bit_count() >= size]
            self._domains[key] = union([1 << value for value in values])
        return self._domains[key]


def wanted(task: Task) -> tuple[int, int]:
    """Whichever way it takes, it needs at least so many of these devices."""
    return task[0][:2] if len(task) == 1 else (reach(task), min([way.size for way in task]))


def is_exclusive(tables: Tables, task: Task) -> bool:
    """Whether it keeps its devices from every other such task."""
    return all(way.kind.circles & ORDINARY and not way.mask & tables.shareable for way in task)
