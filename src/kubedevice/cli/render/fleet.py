"""The lines of `plan` and `why` about the fleet as a whole: a drain, moves, the nodes to add, and the policy."""

from collections.abc import Iterable, Iterator

import click

from kubedevice.analysis.answers import NodesNeeded, Plan
from kubedevice.analysis.fleet_phrases import copies, drain_headline, drain_troubles, nodes_lines, packed_devices
from kubedevice.cli.render import table
from kubedevice.model.phrases import counted
from kubedevice.system.text import printable


def fleet_lines(plan: Plan) -> Iterator[str]:
    """Each part that the plan has, with an empty line after it."""
    if drain := plan.drain:
        moves = sorted(plan.moves or (), key=lambda each: (each.from_node, each.pod))
        rows = table([(each.pod, f"{each.from_node} -> {each.to_node}") for each in moves])
        yield from _part(drain_headline(plan, drain), [*rows, *drain_troubles(plan, drain)])
    if plan.room:
        from kubedevice.cli.render.make_room import room_lines

        yield from (*room_lines(plan.room, plan.moves or ()), "")
    if needed := plan.nodes_needed:
        headline, *details = nodes_lines(needed)
        yield from _part(headline, [*details, *_config_lines(needed)])
    if plan.packing:
        cells = [
            (policy, counted(each.pods, "pod"), f"{counted(each.nodes, 'node')} in use", packed_devices(each))
            for policy, each in plan.packing.items()
        ]
        yield from _part("placed by the policy pack: kube-scheduler does not place pods so", table(cells))


def _part(headline: str, details: Iterable[str]) -> list[str]:
    return [click.style(printable(headline, ""), bold=True), *("  " + printable(x, "    ") for x in details), ""]


def _config_lines(needed: NodesNeeded) -> Iterator[str]:
    if needed.scheduler_config and needed.scheduler_config_count is not None:
        from kubedevice.manifests.yaml_writer import dump_yaml

        yield f"{copies(needed.scheduler_config_count)} with this --scheduler-config:"
        yield from ("  " + line for line in dump_yaml(needed.scheduler_config).splitlines())
