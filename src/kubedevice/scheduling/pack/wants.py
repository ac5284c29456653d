"""What a pod asks of a node's cards."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from kubedevice.allocator import Demand, NodeView, Solution, in_turn
from kubedevice.model.codec import content_key
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.pack.cards import Hardware, Left, Pick
from kubedevice.scheduling.plugins.dynamic_resources import DynamicResources
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot
from kubedevice.system.caches import by_identity

Source = tuple[tuple[int, tuple[Pick, ...]], ...]
"""The cards that can serve a request, each with the picks that it offers."""
Domain = dict[Source, int]
"""How many devices one pod takes from each source, within one value of a `matchAttribute`."""


class _Option(NamedTuple):
    """A request, or one alternative of it."""

    size: int
    picks: dict[int, Pick | None]
    match: int | None
    """The first `matchAttribute` constraint that covers it."""
    values: tuple[int, ...]
    """Of that constraint, by device."""


class Want:
    """A pod's requests on some hardware. Pods whose selectors pass the same devices there share one."""

    def __init__(self, hardware: Hardware, view: NodeView, demand: Demand, resources: Mapping[str, int]) -> None:
        """`resources` is what it asks of device plugins."""
        self.hardware, self._resources = hardware, resources
        self.options = list(self._options(view, demand))
        """By request, its alternatives."""
        self.parts = self._parts()
        """Each is the domains in any one of which some of the requests must be met. A pod needs every part."""
        self.worth = sum(fmean(map(self._worth, part)) for part in self.parts if part)
        """Of what one pod takes."""

    def _options(self, view: NodeView, demand: Demand) -> Iterator[list[_Option]]:
        for _, alternatives in demand.requests:
            options = []
            for each in alternatives:
                picks = self.hardware.picks(each, view)
                match = next((rule for rule in each.rules if demand.constraints[rule].match_attribute), None)
                values = (1,) * view.size
                if match is not None:
                    columns = view.attribute(demand.constraints[match], demand.sources[match])
                    values = columns.by_source[demand.source(each, match)].values
                options.append(_Option(len(picks) if each.wants_all else each.request_spec.count, picks, match, values))
            yield options

    def _parts(self) -> list[list[Domain]]:
        """Of a request's alternatives, the first for which the node has enough devices counts."""
        by_match = defaultdict(list)
        for options in self.options:
            if not (option := next((each for each in options if 0 < each.size <= len(each.picks)), None)):
                return [[]]
            if all(option.picks.values()):
                by_match[option.match].append(option)
        parts = [list(self._domains(options)) for options in by_match.values()]
        for name, amount in self._resources.items():
            card = self.hardware.card_of.get(name)
            parts.append([] if card is None else [{((card, (Pick(((0, NANO),)),)),): amount // NANO}])
        return parts

    def _domains(self, options: list[_Option]) -> Iterator[Domain]:
        for value in sorted({option.values[device] for option in options for device in option.picks} - {0}):
            domain = Counter[Source]()
            for option in options:
                by_card = defaultdict(list)
                for device, pick in option.picks.items():
                    if pick and option.values[device] == value:
                        by_card[self.hardware.card_of[device]].append(pick)
                domain[tuple([(card, tuple(picks)) for card, picks in by_card.items()])] += option.size
            if all(domain):
                yield domain

    def _worth(self, domain: Domain) -> float:
        def of(source: Source) -> Iterator[float]:
            for card, picks in source:
                worth = self.hardware.cards[card].worth
                yield from (sum([worth[i] * amount for i, amount in pick.draws]) for pick in picks)

        return sum(count * fmean(of(source)) for source, count in domain.items())

    def may_fit(self, left: tuple[Left, ...]) -> bool:
        """A quick no: some request has too few devices with room for it."""
        card_of = self.hardware.card_of

        def has_enough(option: _Option) -> bool:
            with_room = [not pick or bool(pick.after(left[card_of[x]])) for x, pick in option.picks.items()]
            return sum(with_room) >= option.size

        return all(any(map(has_enough, options)) for options in self.options)

    def after_pick(self, left: tuple[Left, ...], need: int, option: int, device: int) -> tuple[Left, ...] | None:
        """What is left once a request has that device, or None if it has no room."""
        if not (pick := self.options[need][option].picks.get(device)):
            return left
        card = self.hardware.card_of[device]
        return (*left[:card], rest, *left[card + 1 :]) if (rest := pick.after(left[card])) else None

    def after(self, left: tuple[Left, ...], solution: Solution) -> tuple[Left, ...]:
        """What is left once the pod has those devices, and what it asks of device plugins."""
        for need, (option, devices) in enumerate(solution.choices):
            for device in devices:
                left = self.after_pick(left, need, option, device) or left
        for name, amount in self._resources.items():
            if (card := self.hardware.card_of.get(name)) is not None:
                left = (*left[:card], (left[card][0] - amount,), *left[card + 1 :])
        return left


class Wants:
    """Finds the `Want` of a pod on a node."""

    def __init__(self, snapshot: Snapshot, hardware: Mapping[str, Hardware]) -> None:
        self._snapshot, self._hardware = snapshot, hardware
        self._known: dict[Hashable, Want] = {}
        self._outlines = by_identity(_outline)

    def on(self, node: NodeInfo, devices: DynamicResources, resources: Mapping[str, int]) -> Want:
        """`resources` is the pod's `extended_resources`."""
        snapshot, demand = self._snapshot, devices.demand_on(node)[0]
        view, hardware = snapshot.inventory.view(node.name), self._hardware[node.name]
        of_plugins = {name: amount for name, amount in resources.items() if not snapshot.is_from_class(name, node)}
        key: list[Hashable] = [hardware, self._outlines(demand), *of_plugins.items()]
        for _, alternatives in demand.requests:
            key += [in_turn(each.selections, indexed)[0] for each in alternatives for indexed, _ in view.slices]
        for constraint, sources in zip(demand.constraints, demand.sources, strict=True):
            key += view.attribute(constraint, sources).by_source.values()
        if (want := self._known.get(whole := tuple(key))) is None:
            want = self._known[whole] = Want(hardware, view, demand, of_plugins)
        return want


def extended_resources(requests: Mapping[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in sorted(requests.items()) if amount and is_extended_resource(name)}


def _outline(demand: Demand) -> bytes:
    """All that it asks but for its selectors and names."""
    requests = [
        (
            claim,
            [
                (x.rules, x.admin, x.wants_all, x.request_spec.count, x.capacity, x.request_spec.tolerations)
                for x in own
            ],
        )
        for claim, own in demand.requests
    ]
    return content_key((requests, [bool(each.match_attribute) for each in demand.constraints]))
