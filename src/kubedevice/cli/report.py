"""The result of `plan` and `run`, for people and for programs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from kubedevice.cli.formats import show_document
from kubedevice.cli.terminal import printable, show
from kubedevice.model.claims import Allocation, DeviceResult
from kubedevice.model.codec import to_json
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json
from kubedevice.placement.outcome import Outcome, Verdict

if TYPE_CHECKING:
    from kubedevice.kubelet import ContainerStart

_HEADLINES = {
    Verdict.FITS: ("fits", "green"),
    Verdict.DOES_NOT_FIT: ("does not fit", "red"),
    Verdict.ERROR: ("error", "red"),
    Verdict.UNDECIDED: ("undecided", "yellow"),
}


class PodReport(NamedTuple):
    pod: Pod
    outcome: Outcome
    containers: "Sequence[ContainerStart] | None" = None


def report(pods: Sequence[PodReport], output: str) -> int:
    """Prints it, and returns the exit status."""
    if output == "text":
        show("\n".join([*(line for pod in pods for line in _pod_lines(pod)), _summary(pods)]))
    else:
        show_document({"pods": [_pod_document(pod) for pod in pods]}, output)
    return int(any(pod.outcome.verdict is not Verdict.FITS for pod in pods))


def _pod_document(report: PodReport) -> Json:
    pod, outcome, containers = report
    document: Json = {"namespace": pod.namespace, "name": pod.name, "verdict": outcome.verdict}
    if outcome.message:
        document["message"] = outcome.message
    if outcome.node:
        document |= {"node": outcome.node, "allocations": {k: _allocation(v) for k, v in outcome.allocations.items()}}
    if containers is not None:
        document["containers"] = [_container_document(container) for container in containers]
    return document


def _allocation(allocation: Allocation) -> object:
    """Encoding leaves out what is empty, but programs may count on `devices.results`."""
    if allocation.devices.results:
        return allocation
    document = to_json(allocation)
    return document | {"devices": {"results": []} | document.get("devices", {})}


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


def _pod_lines(report: PodReport) -> Iterator[str]:
    pod, outcome, containers = report
    verdict, colour = _HEADLINES[outcome.verdict]
    where = f" on {outcome.node}" if outcome.node else ""
    yield f"{click.style(pod.full_name, bold=True)}: {click.style(verdict, fg=colour)}{where}"
    if outcome.message:
        yield "  " + printable(outcome.message, "    ")
    for name, allocation in outcome.allocations.items():
        yield f"  claim {name}"
        yield from _rows([(result.request, _device(result)) for result in allocation.devices.results], "no devices")
    for container in containers or ():
        yield f"  {'init container' if container.init else 'container'} {container.name}"
        yield from _rows(list(_edits(container)), "gets nothing")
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


def _summary(pods: Sequence[PodReport]) -> str:
    verdicts = Counter(pod.outcome.verdict for pod in pods)
    return f"{verdicts[Verdict.FITS]} of {len(pods)} {'pod fits' if len(pods) == 1 else 'pods fit'}"
