"""The results of `plan` and `run`, for people and for programs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from kubedevice.analysis.answers import Plan, PodPlan, WorkloadPlan, plan_document
from kubedevice.cli.render import show
from kubedevice.cli.render.fleet import fleet_lines
from kubedevice.cli.render.formats import show_document
from kubedevice.cli.render.release import release_line
from kubedevice.cli.render.subjects import (
    Subject,
    full_name,
    indented,
    left_out,
    nothing_to_place,
    pods_headline,
    shown_subjects,
    summary,
    workload_headline,
)
from kubedevice.model.claims import DeviceResult, DeviceStatus
from kubedevice.model.codec import to_json
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.headroom import Headroom
from kubedevice.system.text import printable

if TYPE_CHECKING:
    from kubedevice.cluster.image_pulls import Pulls
    from kubedevice.credentials.pulling import Decision
    from kubedevice.kubelet import ContainerStart

Containers = Mapping[NamespacedName, Sequence["ContainerStart"]]
"""What each pod's containers were started with."""
Statuses = Mapping[NamespacedName, Mapping[str, Sequence[DeviceStatus]]]
"""What drivers have reported of each pod's devices, by its name for the claim."""

_MOST_PODS_IN_FULL = 5
_MOST_SINGLE_PODS = 20
_MOST_TROUBLES = 3


def report(plan: Plan, output: str, everything: bool = False, namespace: str | None = None) -> int:
    """Prints the result, and returns the exit status. `namespace` is the only one that was looked at, if so."""
    if output == "text":
        show(*_Text(plan, {}, {}, {}).lines(everything, namespace))
    else:
        show_document(plan_document(plan), output)
    return int(not plan.fits)


def report_run(plan: Plan, output: str, containers: Containers, pulls: "Pulls", statuses: Statuses) -> int:
    """Prints the result of `run`, and returns the exit status."""
    if output == "text":
        show(*_Text(plan, containers, pulls, statuses).lines(everything=True))
    else:
        document = plan_document(plan)
        for pod in document["pods"]:
            key = pod["namespace"], pod["name"]
            pod["containers"] = [
                _container_document(each) | _pull_document(pulls.get(key, {}).get(each.name))
                for each in containers[key]
            ]
            if reported := statuses.get(key):
                pod["deviceStatus"] = to_json(reported)
        show_document(document, output)
    return int(not plan.fits)


class _Text:
    """A small answer has each pod with its devices. A large one has a line for each workload."""

    def __init__(self, plan: Plan, containers: Containers, pulls: "Pulls", statuses: Statuses) -> None:
        self._plan, self._containers, self._pulls, self._statuses = plan, containers, pulls, statuses
        self._victims = {full_name(pod): pod for pod in plan.pods if pod.preempted_by}

    def lines(self, everything: bool, namespace: str | None = None) -> Iterator[str]:
        plan, shown = self._plan, shown_subjects(self._plan, everything)
        if everything or sum(len(each.pods) for each in shown) <= _MOST_PODS_IN_FULL:
            for subject in shown:
                yield from (*self._in_full(subject, everything), "")
        elif listed := _without_moves(plan, shown):
            yield from (*_in_brief(listed), "")
        yield from fleet_lines(plan)
        yield from left_out(plan, shown)
        yield release_line(plan.release)
        if shown or not plan.headroom:
            yield summary(plan, shown) if shown else nothing_to_place(plan, namespace)
            yield from [""] * bool(plan.headroom)
        yield from _headroom_lines(plan.headroom or ())

    def _in_full(self, subject: Subject, everything: bool) -> Iterator[str]:
        if subject.workload is None:
            yield from self._pod_lines(subject.pods[0])
            return
        yield from _workload_lines(subject.workload, subject.pods)
        for pod in subject.pods:
            if everything or pod.fits:
                yield from indented(self._pod_lines(pod))
        if not everything:
            yield from _trouble_lines(subject.pods)

    def _pod_lines(self, pod: PodPlan) -> Iterator[str]:
        key = pod.namespace, pod.name
        yield pods_headline([pod])
        yield from (f"  preempts {name}{_fate(self._victims.get(name))}" for name in pod.preempts)
        yield from _message_lines(pod.message)
        for name, allocation in pod.allocations.items():
            yield f"  claim {name}"
            rows = [(result.request, _device(result)) for result in allocation.devices.results]
            rows += (("status", _status(each)) for each in self._statuses.get(key, {}).get(name, ()))
            yield from _rows(rows, "no devices")
        for container in self._containers.get(key, ()):
            pull = self._pulls.get(key, {}).get(container.name)
            yield f"  {'init container' if container.init else 'container'} {container.name}"
            yield from _rows([*_pull_rows(pull), *_edits(container)], "gets nothing")


def _without_moves(plan: Plan, shown: Sequence[Subject]) -> Sequence[Subject]:
    """Those of which there is more to say than the list of a drain's moves does."""
    moved = {each.pod for each in plan.moves or ()} if plan.drain else set()

    def only_moves(subject: Subject) -> bool:
        fits = not subject.workload or subject.workload.fits
        return fits and bool(subject.pods) and all(full_name(x) in moved and not x.preempts for x in subject.pods)

    return [each for each in shown if not only_moves(each)] if moved else shown


def _in_brief(shown: Sequence[Subject]) -> Iterator[str]:
    """What does not fit comes last, where the eye is when the command ends."""
    singles = [each.pods[0] for each in shown if each.workload is None]
    fitting = [pod for pod in singles if pod.fits]
    groups = [[pod] for pod in fitting] if len(fitting) <= _MOST_SINGLE_PODS else [fitting]
    blocks = [(True, list(_group_lines(pods))) for pods in groups]
    for subject in shown:
        if workload := subject.workload:
            lines = (
                *_workload_lines(workload, subject.pods),
                *_preemption_lines(subject.pods),
                *_trouble_lines(subject.pods),
            )
            blocks.append((workload.fits, list(lines)))
    blocks += ((False, list(_group_lines(pods))) for pods in _by_trouble(singles))
    for _, block in sorted(blocks, key=lambda each: not each[0]):
        yield from block


def _workload_lines(workload: WorkloadPlan, pods: Sequence[PodPlan]) -> Iterator[str]:
    yield workload_headline(workload, pods)
    if not any(pod.message and workload.message.endswith(pod.message) for pod in pods):
        yield from _message_lines(workload.message)
    if workload.idle_devices:
        held = some([f"{counted(count, 'device')} of {name}" for name, count in workload.idle_devices.items()])
        yield from _message_lines(f"while the rest wait, its other pods hold {held}")


def _group_lines(pods: Sequence[PodPlan]) -> Iterator[str]:
    yield pods_headline(pods)
    yield from _preemption_lines(pods)
    yield from _message_lines(pods[0].message)


def _by_trouble(pods: Sequence[PodPlan]) -> list[list[PodPlan]]:
    groups: dict[tuple[Verdict, str], list[PodPlan]] = {}
    for pod in pods:
        if not pod.fits:
            groups.setdefault((pod.verdict, pod.message), []).append(pod)
    return list(groups.values())


def _trouble_lines(pods: Sequence[PodPlan]) -> Iterator[str]:
    """What goes wrong with a workload's pods, each thing once."""
    groups = _by_trouble(pods)
    for group in groups[:_MOST_TROUBLES]:
        names = some([pod.name + " (preempted)" * bool(pod.preempted_by) for pod in group], 1)
        yield from _message_lines(f"{names}: {group[0].message}")
    if rest := sum(map(len, groups[_MOST_TROUBLES:])):
        yield f"  and {counted(rest, 'more pod')} with other messages, which --all shows"


def _preemption_lines(pods: Sequence[PodPlan]) -> Iterator[str]:
    if victims := [name for pod in pods for name in pod.preempts]:
        yield f"  preempts {some(victims)}"


def _message_lines(message: str) -> list[str]:
    return ["  " + printable(message, "    ")] if message else []


def _container_document(container: "ContainerStart") -> Json:
    always = {
        "env": container.env,
        "cdiDevices": container.cdi_devices,
        "mounts": container.mounts,
        "deviceNodes": [{"path": node.path, "hostPath": node.host_path} for node in container.device_nodes],
    }
    if_any = {
        "init": container.init,
        "hooks": container.hooks,
        "additionalGids": container.additional_gids,
        "netDevices": container.net_devices,
        "intelRdt": container.intel_rdt,
        "deviceMetadata": container.device_metadata,
        "cpus": container.cpus,
        "memoryNodes": container.memory_nodes,
    }
    return {"name": container.name} | always | {key: value for key, value in if_any.items() if value}


def _pull_document(pull: "Decision | None") -> Json:
    if pull is None:
        return {}
    credentials = [
        {"kind": each.kind, "name": each.name}
        | ({"serviceAccount": each.service_account} if each.service_account else {})
        for each in pull.credentials
    ]
    error = {"error": pull.error} if pull.error else {}
    return {"imagePull": {"pulls": pull.pulls, "reason": pull.reason, "credentials": credentials, **error}}


def _pull_rows(pull: "Decision | None") -> list[tuple[str, str]]:
    if pull is None:
        return []
    whose = f"with {', or else '.join(map(str, pull.credentials))}" if pull.credentials else "without credentials"
    return [("image", f"{f'would be pulled {whose}' if pull.pulls else pull.error or 'not pulled'}: {pull.reason}")]


def _fate(victim: PodPlan | None) -> str:
    """What becomes of a preempted pod, if that is reported."""
    if victim is None:
        return ""
    if victim.verdict is Verdict.UNDECIDED:
        return ", whose replacement is undecided"
    return f", whose replacement fits on {victim.node}" if victim.fits else ", which then runs nowhere"


def _device(result: DeviceResult) -> str:
    notes = ["admin access"] * result.admin_access + ["shared"] * bool(result.share_id)
    notes += [f"{name} {amount}" for name, amount in result.consumed_capacity.items()]
    return f"{result.device}  ({', '.join([result.driver, f'pool {result.pool}', *notes])})"


def _status(status: DeviceStatus) -> str:
    parts = [f"{each.type}={each.status}" for each in status.conditions]
    if network := status.network_data:
        parts += filter(None, (network.interface_name, *network.ips, network.hardware_address))
    parts += [json.dumps(status.data, ensure_ascii=False)] * bool(status.data)
    return f"{status.device}: {', '.join(parts)}"


def _edits(container: "ContainerStart") -> Iterator[tuple[str, str]]:
    yield from (("env", f"{name}={value}") for name, value in sorted(container.env.items()))
    for node in container.device_nodes:
        yield "device", f"{node.path} <- {node.host_path}" + (f" ({node.permissions})" if node.permissions else "")
    for mount in (each for each in container.mounts if each.container_path not in container.device_metadata):
        flags = f" ({','.join(mount.options)})" if mount.options else ""
        yield "mount", f"{mount.container_path} <- {mount.host_path}{flags}"
    for path, content in container.device_metadata.items():
        yield "metadata", "\n".join([path, json.dumps(content.get("requests"), ensure_ascii=False)])
    yield from (("hook", f"{hook.hook_name}: {' '.join([hook.path, *hook.args[1:]])}") for hook in container.hooks)
    yield from (("group", str(gid)) for gid in container.additional_gids)
    yield from (("network", f"{each.name} <- {each.host_interface_name}") for each in container.net_devices)
    yield from (each for each in (("cpus", container.cpus), ("memory nodes", container.memory_nodes)) if each[1])


def _rows(rows: list[tuple[str, str]], if_empty: str) -> list[str]:
    width = max((len(label) for label, _ in rows), default=0)
    lines = [f"    {label:{width}}  {printable(text, ' ' * (width + 8))}" for label, text in rows]
    return lines or [f"    {if_empty}"]


def _headroom_lines(rooms: Sequence[Headroom]) -> Iterator[str]:
    if rooms:
        yield "headroom"
    for room in rooms:
        more = "no limit" if room.more is None else counted(room.more, f"more {room.unit}")
        more = more if room.exact else f"at least {more}" if room.more else "not known"
        yield f"  {click.style(f'{room.kind} {room.namespace}/{room.name}', bold=True)}: {more}"
        if limit := room.limit:
            where = f" on {counted(len(limit.nodes), 'node')}" if limit.nodes else ""
            yield f"    then{where}: {printable(limit.message, '      ')}"
