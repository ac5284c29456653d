"""The ResourceQuota plugin, with the count that the quota controller keeps for it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.policy import ResourceQuota
from kubedevice.model.quantity import Quantity
from kubedevice.model.resources import quantity_of
from kubedevice.scheduling.candidate import Change, FixKind, changed
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.admission.limit_ranger import stating
from kubedevice.simulation.admission.quota_usage import Usage, is_in_scope, usage_of
from kubedevice.simulation.admission.refusal import Refused

CODE = "quota"
_MUST_BE_STATED = ("cpu", "limits.cpu", "limits.memory", "memory", "requests.cpu", "requests.memory")

_MODEST = {"cpu": Quantity.parse("100m"), "memory": Quantity.parse("256Mi")}
"""What a fix suggests for a container that states nothing."""

_Charge = dict[NamespacedName, Usage]
"""What one object uses, by quota."""


class QuotaExceeded(Refused):
    """The object would take a quota past its `hard` limits."""

    def __init__(self, quota: ResourceQuota, obj: Object, requested: Usage, used: Mapping[str, int]) -> None:
        """`requested` has only the resources that are exceeded."""
        names = sorted(requested)
        self.quota, self.obj, self.requested, self.used = quota, obj, requested, {name: used[name] for name in names}
        shown = {
            "requested": [quantity_of(requested[name]) for name in names],
            "used": [quantity_of(used[name]) for name in names],
            "limited": [quota.spec.hard[name] for name in names],
        }
        parts = (f"{what}: {','.join(map('{}={}'.format, names, amounts))}" for what, amounts in shown.items())
        super().__init__(CODE, f"exceeded quota: {quota.name}, {', '.join(parts)}", quota, subject=_subject(obj))


def _subject(obj: Object) -> str:
    """One that was made for the pod goes unnamed, so that replicas are refused in the same words."""
    if isinstance(obj, Pod):
        return "the pod"
    is_own = obj.controller and obj.controller.kind == "Pod"
    return f"the pod's {type(obj).__name__}" if is_own else f"the {type(obj).__name__} {obj.name}"


class Quotas:
    """How much of each ResourceQuota is used, and by which objects."""

    def __init__(
        self, listers: Listers, existing: Iterable[Object], usage: Callable[[Object], Usage] = usage_of
    ) -> None:
        """Usage is that of the `existing` objects, unless a quota's status shows more."""
        self._listers, self._usage = listers, usage
        quotas = listers.list(ResourceQuota)
        self.namespaces = {each.namespace for each in quotas}
        """Those that have a quota."""
        self._used: dict[NamespacedName, Counter[str]] = defaultdict(Counter)
        self._charges: dict[tuple[type[Object], NamespacedName], tuple[Object, _Charge]] = {}
        self._owned: dict[NamespacedName, set[tuple[type[Object], NamespacedName]]] = defaultdict(set)
        self.on_undo: Callable[[Callable[[], object]], None] = lambda undo: None
        """Is given the way back from each change."""
        for obj in existing if quotas else ():
            self.add(obj)
        for quota in quotas:
            self._used[quota.key] |= Counter({name: amount.nanos for name, amount in quota.status.used.items()})

    def _matching(self, obj: Object) -> list[ResourceQuota]:
        quotas = sorted(self._listers.list(ResourceQuota, obj.namespace), key=lambda each: each.name)
        return [each for each in quotas if all(is_in_scope(obj, scope) for scope in each.spec.requirements)]

    def _charge(self, obj: Object) -> _Charge:
        usage = self._usage(obj)
        return {
            quota.key: {name: usage[name] for name in quota.spec.hard if usage.get(name)}
            for quota in self._matching(obj)
        }

    def used(self, quota: ResourceQuota) -> Counter[str]:
        return self._used[quota.key].copy()

    def counted(self, kind: type[Object], key: NamespacedName) -> Object | None:
        """The object of that name, as it was added."""
        return self._charges[kind, key][0] if (kind, key) in self._charges else None

    def add(self, obj: Object) -> None:
        """Counts the object, in place of any of its name, whether or not there is room."""
        if obj.namespace in self.namespaces:
            self.remove(type(obj), obj.key)
            self._charges[type(obj), obj.key] = obj, (charge := self._charge(obj))
            self.on_undo(lambda: self.remove(type(obj), obj.key))
            for key, usage in charge.items():
                self._used[key].update(usage)
            if obj.controller and obj.controller.kind == "Pod":
                self._owned[obj.namespace, obj.controller.name].add((type(obj), obj.key))

    def owned_by(self, pod: Pod) -> list[Object]:
        """The counted objects that were made for the pod, and go with it."""
        return [obj for each in self._owned.get(pod.key, ()) if (obj := self.counted(*each))]

    def remove(self, kind: type[Object], key: NamespacedName) -> None:
        if found := self._charges.pop((kind, key), None):
            self.on_undo(lambda: self.add(found[0]))
            for quota, usage in found[1].items():
                self._used[quota].subtract(usage)

    @contextmanager
    def without(self, objects: Iterable[tuple[type[Object], NamespacedName]]) -> Iterator[None]:
        """Leaves those objects out of the count until the end of the block."""
        gone = [obj for each in set(objects) if (obj := self.counted(*each))]
        for obj in gone:
            self.remove(type(obj), obj.key)
        try:
            yield
        finally:
            for obj in gone:
                self.add(obj)

    def check(self, objects: Sequence[Object]) -> None:
        """Raises Refused unless the objects can be created in turn."""
        added: dict[NamespacedName, Counter[str]] = defaultdict(Counter)
        for obj in objects:
            quotas, charge = self._matching(obj), self._charge(obj)
            if isinstance(obj, Pod):
                for quota in quotas:
                    _require_amounts(obj.spec, quota)
            for quota in quotas:
                usage, hard = charge[quota.key], quota.spec.hard
                used = {name: self._used[quota.key][name] + added[quota.key][name] for name in usage}
                if over := {name: amount for name, amount in usage.items() if used[name] + amount > hard[name].nanos}:
                    raise QuotaExceeded(quota, obj, over, used)
                added[quota.key].update(usage)

    def room(self, objects: Sequence[Object]) -> int | None:
        """How many times over the objects could be created. None if no quota limits them."""
        if not any(each.namespace in self.namespaces for each in objects):
            return None
        totals = Counter[tuple[NamespacedName, str]]()
        for key, usage in (item for obj in objects for item in self._charge(obj).items()):
            totals.update({(key, name): amount for name, amount in usage.items()})
        hard = {each.key: each.spec.hard for obj in objects for each in self._matching(obj)}
        left = ((hard[key][name].nanos - self._used[key][name]) // amount for (key, name), amount in totals.items())
        return min((max(0, each) for each in left), default=None)

    def holders(self, quota: ResourceQuota, name: str) -> list[tuple[Pod | ResourceClaim, int]]:
        """The pods and claims that use a resource of the quota, each with its amount, the largest first."""
        found = [
            (obj, amount)
            for obj, charge in self._charges.values()
            if isinstance(obj, Pod | ResourceClaim) and (amount := charge.get(quota.key, {}).get(name))
        ]
        return sorted(found, key=lambda each: (-each[1], each[0].name))


def _require_amounts(spec: PodSpec, quota: ResourceQuota) -> None:
    """A quota on CPU or memory makes every container state them, unless the pod states amounts of its own."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return
    missing: dict[str, list[str]] = defaultdict(list)
    steps: dict[tuple[str, str], Change] = {}
    for name in (each for each in _MUST_BE_STATED if each in quota.spec.hard):
        field, _, resource = name.rpartition(".")
        for container in (*spec.containers, *spec.init_containers):
            own = container.resources
            if resource not in own.limits and (field == "limits" or resource not in own.requests):
                missing[name].append(container.name)
                amount = own.requests.get(resource, _MODEST[resource])
                amounts = (None, amount) if f"limits.{resource}" in quota.spec.hard else (amount, None)
                steps[container.name, resource] = stating(container.name, resource, *amounts)
    if missing:
        what = "; ".join(f"{name} for: {','.join(sorted(containers))}" for name, containers in missing.items())
        fix = Change(
            ", and ".join(each.text for each in steps.values()),
            partial(changed, changes=[*steps.values()]),
            FixKind.STATE_AMOUNT,
        )
        raise Refused(CODE, f"failed quota: {quota.name}: must specify {what}", quota, [[fix]])
