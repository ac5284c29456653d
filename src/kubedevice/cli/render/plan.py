"""The results of `plan`, `run` and `why`, for people and for programs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from kubedevice.analysis.answers import Plan, PodPlan, plan_document
from kubedevice.cli.render import show
from kubedevice.cli.render.formats import show_document
from kubedevice.model.claims import DeviceResult
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.headroom import Headroom
from kubedevice.simulation.reason import Reason
from kubedevice.system.text import printable

if TYPE_CHECKING:
    from kubedevice.cluster.image_pulls import Pulls
    from kubedevice.credentials.pulling import Decision
    from kubedevice.kubelet import ContainerStart

Containers = Mapping[NamespacedName, Sequence["ContainerStart"]]
"""What each pod's containers were started with."""

_HEADLINES = {
    Verdict.FITS: ("fits", "green"),
    Verdict.DOES_NOT_FIT: ("does not fit", "red"),
    Verdict.ERROR: ("error", "red"),
    Verdict.UNDECIDED: ("undecided", "yellow"),
}


def report(plan: Plan, output: str, containers: Containers | None = None, pulls: "Pulls | None" = None) -> int:
    """Prints the result of `plan` or `run`, and returns the exit status."""
    pulls = pulls or {}
    if output == "text":
        started, lines = containers or {}, []
        victims = {_full_name(pod): pod for pod in plan.pods if pod.preempted_by}
        for pod in plan.pods:
            key = pod.namespace, pod.name
            lines.append(_headline(pod, _full_name(pod) + " (preempted)" * bool(pod.preempted_by)))
            lines += (f"  preempts {name}{_fate(victims.get(name))}" for name in pod.preempts)
            lines += _pod_lines(pod, started.get(key, ()), pulls.get(key, {}))
        lines += _workload_lines(plan)
        lines += [_summary(plan)] if plan.pods or plan.workloads or not plan.headroom else []
        show("\n".join([*lines, *_headroom_lines(plan.headroom or ())]).lstrip("\n"))
    else:
        document = plan_document(plan)
        for pod in document["pods"] if containers is not None else ():
            key = pod["namespace"], pod["name"]
            pod["containers"] = [
                _container_document(each) | _pull_document(pulls.get(key, {}).get(each.name))
                for each in (containers or {})[key]
            ]
        show_document(document, output)
    return int(not plan.fits)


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


def _headline(pod: PodPlan, names: str) -> str:
    verdict, colour = _HEADLINES[pod.verdict]
    return f"{click.style(names, bold=True)}: {click.style(verdict, fg=colour)}{f' on {pod.node}' if pod.node else ''}"


def _full_name(pod: PodPlan) -> str:
    return f"{pod.namespace}/{pod.name}"


def _fate(victim: PodPlan | None) -> str:
    """What becomes of a preempted pod, if that is reported."""
    if victim is None:
        return ""
    if victim.verdict is Verdict.UNDECIDED:
        return ", whose replacement is undecided"
    return f", whose replacement fits on {victim.node}" if victim.fits else ", which then runs nowhere"


def _pod_lines(pod: PodPlan, containers: Sequence["ContainerStart"], pulls: Mapping[str, "Decision"]) -> Iterator[str]:
    if pod.message:
        yield "  " + printable(pod.message, "    ")
    for name, allocation in pod.allocations.items():
        yield f"  claim {name}"
        yield from _rows([(result.request, _device(result)) for result in allocation.devices.results], "no devices")
    for container in containers:
        yield f"  {'init container' if container.init else 'container'} {container.name}"
        yield from _rows([*_pull_rows(pulls.get(container.name)), *_edits(container)], "gets nothing")
    yield ""


def _device(result: DeviceResult) -> str:
    notes = ["admin access"] * result.admin_access + ["shared"] * bool(result.share_id)
    notes += [f"{name} {amount}" for name, amount in result.consumed_capacity.items()]
    return f"{result.device}  ({', '.join([result.driver, f'pool {result.pool}', *notes])})"


def _edits(container: "ContainerStart") -> Iterator[tuple[str, str]]:
    yield from (("env", f"{name}={value}") for name, value in sorted(container.env.items()))
    for node in container.device_nodes:
        yield "device", f"{node.path} <- {node.host_path}" + (f" ({node.permissions})" if node.permissions else "")
    for mount in container.mounts:
        flags = f" ({','.join(mount.options)})" if mount.options else ""
        yield "mount", f"{mount.container_path} <- {mount.host_path}{flags}"
    yield from (("hook", f"{hook.hook_name}: {' '.join([hook.path, *hook.args[1:]])}") for hook in container.hooks)
    yield from (("group", str(gid)) for gid in container.additional_gids)
    yield from (("network", f"{each.name} <- {each.host_interface_name}") for each in container.net_devices)


def _rows(rows: list[tuple[str, str]], if_empty: str) -> list[str]:
    width = max((len(label) for label, _ in rows), default=0)
    lines = [f"    {label:{width}}  {printable(text, ' ' * (width + 8))}" for label, text in rows]
    return lines or [f"    {if_empty}"]


def _workload_lines(plan: Plan) -> Iterator[str]:
    for each in plan.workloads:
        verdict, colour = _HEADLINES[each.verdict]
        name = printable(f"{each.kind} {each.namespace}/{each.name}", "")
        yield f"{click.style(name, bold=True)}: {click.style(verdict, fg=colour)}"
        yield f"  {printable(each.message, '    ')}\n"


def _summary(plan: Plan) -> str:
    pods = plan.pods
    parts = [f"{sum(pod.fits for pod in pods)} of {len(pods)} {'pod fits' if len(pods) == 1 else 'pods fit'}"]
    if plan.workloads:
        parts = [*parts[: len(pods)], f"{counted(len(plan.workloads), 'workload')} undecided"]
    if preempted := sum(bool(pod.preempted_by) for pod in pods):
        parts.append(f"{preempted} preempted")
    return ", ".join(parts)


def _headroom_lines(rooms: Sequence[Headroom]) -> Iterator[str]:
    if rooms:
        yield "\nheadroom"
    for room in rooms:
        more = "no limit" if room.more is None else counted(room.more, "more pod")
        more = more if room.exact else f"at least {more}" if room.more else "not known"
        yield f"  {click.style(f'{room.kind} {room.namespace}/{room.name}', bold=True)}: {more}"
        if limit := room.limit:
            where = f" on {counted(len(limit.nodes), 'node')}" if limit.nodes else ""
            yield f"    then{where}: {printable(limit.message, '      ')}"


_MOST_REASONS = 6
_MOST_DETAILS = 24
_MOST_PODS_IN_FULL = 3
_REASONS_IN_BRIEF = 2


def report_reasons(plan: Plan, output: str) -> int:
    """Prints the result of `why`, and returns the exit status."""
    if output != "text":
        show_document(plan_document(plan), output)
        return int(not plan.fits)
    groups = _alike([pod for pod in plan.pods if pod.reasons or not pod.fits or len(plan.pods) == 1])
    in_full, told = len(groups) <= _MOST_PODS_IN_FULL, set[str]()
    lines = [line for pods in groups for line in _group_lines(pods, in_full, told)]
    lines += _workload_lines(plan)
    lines.append(_summary(plan) if plan.pods or plan.workloads else "no pod is pending")
    show("\n".join(lines) + ("" if in_full else "; name a pod to see all about it"))
    return int(not plan.fits)


def _alike(pods: Sequence[PodPlan]) -> list[list[PodPlan]]:
    """Those with the same reasons, and those of one workload with the same kinds of reason."""
    first_sibling: dict[object, PodPlan] = {}
    groups: dict[object, list[PodPlan]] = {}
    for pod in pods:
        stem, codes = pod.name.rpartition("-")[0], tuple(each.code for each in pod.reasons or ())
        is_pinned = bool(stem) and all(len(each.nodes) == 1 for each in pod.reasons or ())
        model = first_sibling.setdefault((pod.namespace, stem, pod.verdict, codes), pod) if is_pinned else pod
        if model.reasons and pod.reasons and model.reasons[0].nodes == pod.reasons[0].nodes:
            model = pod  # on one node, other reasons mean another pod
        groups.setdefault((model.verdict, model.node, model.reasons), []).append(pod)
    return list(groups.values())


def _group_lines(pods: Sequence[PodPlan], in_full: bool, told: set[str]) -> Iterator[str]:
    first, reasons = pods[0], pods[0].reasons or ()
    yield _headline(first, some([f"{pod.namespace}/{pod.name}" for pod in pods]))
    most = _MOST_REASONS if in_full else _REASONS_IN_BRIEF
    for rank, reason in enumerate(reasons[:most]):
        if reason.code == "permission" and reason.message in told:
            yield "  the same permissions are missing"
        else:
            told.add(reason.message)
            yield from _reason_lines(
                reason, in_full and not rank, reason.fixes if in_full else reason.fixes[: 2 - 2 * rank]
            )
    if rest := reasons[most:]:
        nodes = len({node for reason in rest for node in reason.nodes})
        codes = some(list(dict.fromkeys(reason.code for reason in rest)), 6)
        yield f"  and {counted(len(rest), 'more reason')} on {counted(nodes, 'node')} ({codes}); -o yaml has them all"
    if len(pods) > 1 and any(reason.fixes for reason in reasons[:most]):
        yield "  each fix was tried for one of these pods"
    if any(pod.reasons != first.reasons for pod in pods):
        yield f"  that is for {first.name}; the others have the same trouble on their own nodes"
    yield ""


def _reason_lines(reason: Reason, in_detail: bool, fixes: Sequence[str]) -> Iterator[str]:
    nodes = reason.nodes
    where = f"{nodes[0]} (nearest of {len(nodes)} nodes)" if len(nodes) > 1 else "".join(nodes)
    yield f"  {click.style(where + ': ', bold=True) if where else ''}{printable(reason.message, '    ')}"
    details = reason.details if in_detail else reason.also
    yield from (f"      {click.style(printable(each, ' ' * 8), dim=True)}" for each in details[:_MOST_DETAILS])
    yield from (f"    {click.style('fix:', fg='green')} {printable(fix, ' ' * 9)}" for fix in fixes)
