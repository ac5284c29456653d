"""What the page of a plan says about the fleet as a whole: the policy, a drain, the nodes to add, and the moves."""

from collections.abc import Iterator

from kubedevice.analysis.answers import Drain, NodesNeeded, Plan
from kubedevice.analysis.fleet_phrases import copies, drain_headline, drain_troubles, nodes_lines, packed_devices
from kubedevice.analysis.room_shell import script_lines
from kubedevice.model.phrases import counted
from kubedevice.usage.tables import Table


def notices(plan: Plan) -> Iterator[str]:
    """What one must know before trusting the map."""
    if plan.policy == "pack":
        yield "This shows what --policy pack would be worth: kube-scheduler does not place pods so."
    if plan.drain:
        yield _of_drain(plan, plan.drain)
    if plan.nodes_needed:
        yield _of_nodes(plan.nodes_needed)
    if room := plan.room:
        caveat = " Nothing has been changed: the map shows the cluster after the steps." * bool(room.steps)
        yield f"--make-room: {'; '.join([room.message, *room.details])}.{caveat}"


def _of_drain(plan: Plan, drain: Drain) -> str:
    caveat = " The map shows the cluster as if nothing stopped it." * (drain.outcome != "succeeds")
    return f"{'; '.join([drain_headline(plan, drain), *drain_troubles(plan, drain)])}.{caveat}"


def _of_nodes(needed: NodesNeeded) -> str:
    lines, count = list(nodes_lines(needed)), needed.scheduler_config_count
    lines += [f"{copies(count)} with the --scheduler-config that the text shows"] if count is not None else []
    return f"{'; '.join(lines)}. The map has {copies(needed.count or needed.count_for_others or 0)}."


def steps_of(plan: Plan) -> list[str]:
    """The lines of those that make room."""
    return list(script_lines(plan.room.steps)) if plan.room and plan.room.steps else []


def plan_tables(plan: Plan) -> Iterator[Table]:
    if plan.drain and plan.drain.obstacles:
        rows = [[each.pod, each.node, each.message] for each in plan.drain.obstacles]
        yield Table("In the way of the drain", ["pod", "node", "why"], rows, [])
    if plan.moves is not None:
        rows = [[x.pod, x.from_node, plan.room.destination(x) if plan.room else x.to_node] for x in plan.moves]
        yield Table(counted(len(rows), "move") if rows else "No moves", ["pod", "from", "to"], rows, [])
    if plan.packing:
        rows = [[policy, str(x.pods), str(x.nodes), packed_devices(x)] for policy, x in plan.packing.items()]
        yield Table("What each policy places", ["policy", "pods", "nodes in use", "devices"], rows, [])
