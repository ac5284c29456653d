"""What is amiss with the pools that a pod's devices would come from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubedevice.allocator.codes import Code
from kubedevice.allocator.explain import Miss
from kubedevice.allocator.explain.funnel import Stage
from kubedevice.allocator.pools import Pool
from kubedevice.allocator.selection import in_turn
from kubedevice.model.phrases import counted, some
from kubedevice.simulation.why.reason import Reason


def pool_reasons(misses: Iterable[Miss]) -> Iterator[Reason]:
    found: dict[Code, dict[str, str]] = defaultdict(dict)
    for miss in misses:
        view = miss.survey.view
        for pool in view.pools:
            for code, message in _troubles(pool):
                if _matters(pool, miss):
                    found[code].setdefault(view.node.name, message)
    for code, by_node in found.items():
        yield Reason(code, next(iter(by_node.values())), tuple(by_node))


def _troubles(pool: Pool) -> Iterator[tuple[Code, str]]:
    if pool.flaw:
        yield "invalid-pool", f"pool {pool} is invalid: {pool.flaw}"
    if not pool.complete:
        has = f"it announces {counted(pool.expected_slices, 'slice')}, and has {len(pool.slices)}"
        yield "incomplete-pool", f"pool {pool} is incomplete: {has}"
    if pool.stale_slices:
        stale = f"{some(pool.stale_slices)}, of a generation before {pool.slices[0].spec.pool.generation}"
        yield "stale-pool", f"pool {pool} has stale slices, whose devices do not count: {stale}"


def _matters(pool: Pool, miss: Miss) -> bool:
    """Whether the pool has devices of a class that is wanted, or may be where they ought to have been."""
    alternatives = (funnel.alternative for need in miss.needs for funnel in miss.survey.funnels[need])
    return miss.stage <= Stage.CLASS or any(
        not indexed.spec.devices or in_turn(each.selections[: len(each.device_class.spec.selectors)], indexed)[0]
        for each in alternatives
        for indexed in pool.slices
    )
