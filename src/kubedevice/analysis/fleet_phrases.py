"""A drain, the nodes needed and the worth of packing in words, for the terminal and the page alike."""

from collections.abc import Iterator

from kubedevice.analysis.answers import Drain, NodesNeeded, Packing, Plan
from kubedevice.model.phrases import counted, some

_OBSTACLES = {
    "node-unreachable": "on an unreachable node",
    "disruption-budget": "under a disruption budget",
    "permission": "whose disruption budget is hidden",
    "no-controller": "with no controller (--force)",
    "local-storage": "with an emptyDir (--delete-emptydir-data)",
    "not-recreated": "that may not come back",
    "local-volume": "with a local volume",
    "tolerates-cordon": "that may return",
    "eviction-order": "that may get no node",
}


def drain_headline(plan: Plan, drain: Drain) -> str:
    command, moved = f"kubectl drain {some(drain.nodes)}", f"moves {counted(len(plan.moves or ()), 'pod')}"
    if drain.outcome == "succeeds":
        return (
            f"{command} succeeds" + f" and {moved}" * bool(plan.moves) + ", but not everything fits" * (not plan.fits)
        )
    return f"{command} is {drain.outcome}" + f"; if it goes on, it {moved}" * bool(plan.moves)


def drain_troubles(plan: Plan, drain: Drain) -> Iterator[str]:
    """A line for each way in which pods fail to move."""
    groups = {what: [x.pod for x in drain.obstacles if x.code == code] for code, what in _OBSTACLES.items()}
    groups["left pending"] = list(drain.pending)
    groups["preempted for good"] = [f"{x.namespace}/{x.name}" for x in plan.pods if x.preempted_by and not x.fits]
    for what, names in groups.items():
        if pods := list(dict.fromkeys(names)):
            yield f"{counted(len(pods), 'pod')} {what}: {some(pods)}"


def copies(count: int) -> str:
    return f"{count} {'copy' if count == 1 else 'copies'}"


def nodes_lines(needed: NodesNeeded) -> Iterator[str]:
    """The headline, and then the details."""
    if needed.count is not None:
        yield f"nodes needed: {f'{copies(needed.count)} of {needed.node}' if needed.count else 'none'}"
    else:
        yield f"nodes needed: {'undecided' if needed.undecided else f'no number of copies of {needed.node} is enough'}"
        yield from needed.message.splitlines()
    if (others := needed.count_for_others) is not None:
        yield (
            f"there is room for all with {copies(others)}"
            if needed.undecided
            else f"the others fit with {copies(others)}"
        )
    if not needed.exact:
        yield "one fewer is not enough, but not every smaller number was tried"
    if needed.count_with_victims is not None:
        yield f"{copies(needed.count_with_victims)} so that no preempted pod is left without a node"
    if needed.pack_count is not None:
        yield f"{copies(needed.pack_count)} under --policy pack, which is not how kube-scheduler places pods"


def packed_devices(placed: Packing) -> str:
    return ", ".join(f"{amount:g} of {name}" for name, amount in placed.devices.items()) or "no devices"
