"""Kueue's flavors, levels and quotas, for `why`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

from msgspec import structs

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.custom.kueue import ClusterQueue, FlavorQuotas
from kubedevice.model.meta import NamespacedName
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.resources import quantity_of
from kubedevice.scheduling.gang import Gang, PodSet, TopologyConstraint
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.gangs.kueue.capacity import Leaves
from kubedevice.simulation.gangs.kueue.flavors import Ask, Attempt, grouped
from kubedevice.simulation.gangs.kueue.queues import Queue, Settled, find_queue
from kubedevice.simulation.gangs.kueue.scheduler import Kueue, as_started
from kubedevice.simulation.gangs.kueue.topology import nodes_of
from kubedevice.simulation.why.gangs.changes import NO_LIMIT, GangChange, templates_of, with_specs
from kubedevice.simulation.why.gangs.rules import Rules


class KueueRules(Rules):
    """A job may start with any flavors that have quota. A domain is known by its values on all the levels above it."""

    def _queue(self, gang: Gang) -> Queue | None:
        with suppress(Settled):
            return find_queue(self.trial.snapshot.listers, gang.namespace, gang.details.queue)
        return None

    def _admissions(self, gang: Gang, queue: Queue) -> list[tuple[list[Ask], Attempt]]:
        return cast(Kueue, self.scheduler).flavor_choices(gang, queue, self.trial)

    def as_started(self, gang: Gang) -> Iterator[Gang]:
        if queue := self._queue(gang):
            for asks, attempt in self._admissions(gang, queue):
                parts = tuple(self._part(gang, queue, group, attempt) for group in grouped(asks))
                yield replace(gang, pod_sets=(), subgroups=parts, min_subgroups=len(parts))

    def _part(self, gang: Gang, queue: Queue, group: Sequence[Ask], attempt: Attempt) -> Gang:
        """The pod sets that share a domain. Its `details` are their flavor and its levels."""
        pod_sets = tuple(
            PodSet(
                x.name, tuple(as_started(x.pods, attempt.flavors[x.name])), x.request.constraint._replace(required="")
            )
            for x in group
        )
        flavors = (flavor for each in group for flavor in attempt.flavors[each.name] if flavor.name in queue.levels)
        details = next(((each, queue.levels[each.name]) for each in flavors), None)
        topology = TopologyConstraint(group[0].request.constraint.required)
        return replace(gang, pod_sets=pod_sets, min_count=0, topology=topology, running=(), details=details)

    def domains(self, gang: Gang, level: str) -> Sequence[NodeSet]:
        if not gang.details or level not in gang.details[1]:
            return []
        (flavor, levels), found = gang.details, defaultdict[object, NodeSet](int)
        for values, leaf in self.trial.snapshot.shared(Leaves).of(flavor, levels, self.trial.nodes).items():
            found[values[: levels.index(level) + 1]] |= nodes_of(leaf)
        return list(found.values())

    def wider_levels(self, gang: Gang, level: str) -> Sequence[str]:
        topologies = queue.levels.values() if (queue := self._queue(gang)) else ()
        return list(dict.fromkeys(x for each in topologies if level in each for x in each[: each.index(level)][::-1]))

    def more_quota(self, gang: Gang) -> Iterator[GangChange]:
        """For each choice of flavors, the nominal quotas that would cover the job beside those that are admitted."""
        if not (queue := self._queue(gang)):
            return
        own, used = queue.cluster_queue, cast(Kueue, self.scheduler).quota_in_use(queue)
        unlimited = queue._replace(cluster_queue=_with_quotas(own, dict.fromkeys(own.quotas, NO_LIMIT)))
        for _, attempt in self._admissions(gang, unlimited):
            needed = {
                key: quantity_of(used[key] + amount) for key, amount in attempt.quota.items() if key in own.quotas
            }
            if more := {key: amount for key, amount in needed.items() if amount > own.quotas[key].nominal_quota}:
                what = " and ".join(
                    f"of {name} in the flavor {flavor} to {more[flavor, name]}" for flavor, name in more
                )
                yield GangChange(f"in {queue}, raise the nominalQuota {what}", partial(self._updated, own, more))

    def steering(self, gang: Gang, nodes: Mapping[NamespacedName, str]) -> list[GangChange]:
        """Kueue fills a node by its CPUs, so a request can stand in for the devices that it does not count."""
        snapshot, changes = self.trial.snapshot, []
        for template in templates_of(gang, self.trial.planner):
            spec, counts = template.pods[0].spec, Counter(nodes[key] for key in template.keys if key in nodes)
            if spec.resource_claims and counts:
                needed = max(snapshot.nodes[name].left.get("cpu", 0) // (count + 1) for name, count in counts.items())
                if (cpus := needed // NANO + 1) * NANO > snapshot.requests(spec).get("cpu", 0):
                    text = f"have the container {spec.containers[0].name} of {template.name} request {cpus} cpu"
                    edit = partial(with_specs, keys=template.keys, edit=partial(_requesting, cpus))
                    changes.append(GangChange(text, edit))
        return changes

    def _updated(self, queue: ClusterQueue, quotas: Mapping[tuple[str, str], Quantity], gang: Gang) -> Gang:
        self.trial.snapshot.update(_with_quotas(queue, quotas))
        return gang


def _requesting(cpus: int, pod: Pod) -> PodSpec:
    """A limit rises with the request."""
    first, *others = pod.spec.containers
    own, cpu = first.resources, {"cpu": quantity_of(cpus * NANO)}
    own = structs.replace(own, requests=own.requests | cpu, limits=own.limits | (cpu if "cpu" in own.limits else {}))
    return structs.replace(pod.spec, containers=(structs.replace(first, resources=own), *others))


def _with_quotas(queue: ClusterQueue, quotas: Mapping[tuple[str, str], Quantity]) -> ClusterQueue:
    """`quotas` is by flavor and resource."""

    def edited(flavor: FlavorQuotas) -> FlavorQuotas:
        own = (
            structs.replace(x, nominal_quota=quotas.get((flavor.name, x.name), x.nominal_quota))
            for x in flavor.resources
        )
        return structs.replace(flavor, resources=tuple(own))

    groups = (structs.replace(each, flavors=tuple(map(edited, each.flavors))) for each in queue.spec.resource_groups)
    return structs.replace(queue, spec=structs.replace(queue.spec, resource_groups=tuple(groups)))
