"""The lines of `plan` and `why` about the fleet as a whole: a drain, the nodes to add, the moves, and the policy."""

from collections.abc import Iterator

import click

from kubedevice.analysis.answers import Drain, NodesNeeded, Packing, Plan
from kubedevice.cli.render import table
from kubedevice.model.phrases import counted, some
from kubedevice.system.text import printable

_OUTCOMES = {
    "succeeds": ("succeeds", "green"),
    "refused": ("is refused", "red"),
    "undecided": ("is undecided", "yellow"),
}
_OBSTACLES = {
    "disruption-budget": "under a disruption budget",
    "no-controller": "with no controller (--force)",
    "local-storage": "with an emptyDir (--delete-emptydir-data)",
    "not-recreated": "that may not come back",
    "eviction-order": "that may get no node",
    "permission": "whose disruption budget is hidden",
}


def fleet_lines(plan: Plan) -> Iterator[str]:
    """Each part that the plan has, with an empty line after it."""
    if plan.drain:
        yield from (*_drain_lines(plan, plan.drain), "")
    if plan.nodes_needed:
        yield from (*_nodes_lines(plan.nodes_needed), "")
    if plan.room:
        from kubedevice.cli.render.make_room import room_lines

        yield from (*room_lines(plan.room, plan.moves or ()), "")
    if plan.policy == "pack":
        yield click.style("placed by the policy pack: kube-scheduler does not place pods so", bold=True)
        yield from ("  " + line for line in table([_packing_row(*each) for each in (plan.packing or {}).items()]))
        yield ""


def _drain_lines(plan: Plan, drain: Drain) -> Iterator[str]:
    word, colour = _OUTCOMES[drain.outcome]
    moves = sorted(plan.moves or (), key=lambda each: (each.from_node, each.pod))
    moved = f"moves {counted(len(moves), 'pod')}"
    tail = "" if not moves else f" and {moved}" if drain.outcome == "succeeds" else f"; if it goes on, it {moved}"
    tail += ", but not everything fits" if drain.outcome == "succeeds" and not plan.fits else ""
    subject = click.style(f"kubectl drain {printable(some(drain.nodes), '')}", bold=True)
    yield f"{subject} {click.style(word, fg=colour)}{tail}"
    yield from ("  " + printable(line, "") for line in table([(x.pod, f"{x.from_node} -> {x.to_node}") for x in moves]))
    for code, what in _OBSTACLES.items():
        if pods := list(dict.fromkeys(each.pod for each in drain.obstacles if each.code == code)):
            yield f"  {counted(len(pods), 'pod')} {what}: {printable(some(pods), '')}"


def _copies(count: int) -> str:
    return f"{count} {'copy' if count == 1 else 'copies'}"


def _nodes_lines(needed: NodesNeeded) -> Iterator[str]:
    title, node = click.style("nodes needed", bold=True), printable(needed.node, "")
    if needed.count is None:
        yield f"{title}: {click.style(f'no number of copies of {node} is enough', fg='red')}"
        yield "  " + printable(needed.message, "    ")
        if needed.count_for_others is not None:
            yield f"  all the others fit with {_copies(needed.count_for_others)}"
    else:
        yield f"{title}: {_copies(needed.count)} of {node}" if needed.count else f"{title}: none"
    if not needed.exact:
        yield "  one fewer is not enough, but not every smaller number was tried"
    if needed.pack_count is not None:
        yield f"  {_copies(needed.pack_count)} under --policy pack, which is not how kube-scheduler places pods"
    if needed.scheduler_config and needed.scheduler_config_count is not None:
        from kubedevice.manifests.yaml_writer import dump_yaml

        yield f"  {_copies(needed.scheduler_config_count)} with this --scheduler-config:"
        yield from ("    " + printable(line, "") for line in dump_yaml(needed.scheduler_config).splitlines())


def _packing_row(policy: str, placed: Packing) -> tuple[str, ...]:
    devices = ", ".join(f"{amount:g} of {printable(name, '')}" for name, amount in placed.devices.items())
    return policy, counted(placed.pods, "pod"), f"{counted(placed.nodes, 'node')} in use", devices or "no devices"
