"""`kubedevice faults`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli import options

if TYPE_CHECKING:
    from kubedevice.faults.rules import Policy

policy_options = options.together(
    click.option(
        "--evict", is_flag=True, help="Also evict the pods on broken cards. Otherwise only new work is stopped."
    ),
    click.option(
        "--max-evictions",
        type=click.IntRange(min=0),
        default=64,
        show_default=True,
        metavar="DEVICES",
        help="The cap on how many devices may be evicting at once.",
    ),
    click.option(
        "--hold-down",
        type=click.IntRange(min=0),
        default=60,
        show_default=True,
        metavar="SECONDS",
        help="How long a faulty card must be well before it is used again.",
    ),
    click.option(
        "--degraded",
        type=click.Choice(["None", "NoSchedule", "NoExecute"]),
        default="None",
        show_default=True,
        help="The effect for a card that only works poorly.",
    ),
    click.option("--clusterd", is_flag=True, help="In a cluster, read ClusterD's aggregates, not each node's reports."),
    click.option(
        "--driver-name", default="npu.huawei.com", show_default=True, metavar="NAME", help="The cards' DRA driver."
    ),
    click.option("--no-verify", is_flag=True, help="Accept reports whose CheckCode does not match."),
)


def _policy(given: dict[str, Any], taint_nodes: bool = False) -> "Policy":
    """Takes its own options out of `given`."""
    from kubedevice.faults.rules import Policy
    from kubedevice.model.names import driver_name

    if problem := driver_name(driver := given.pop("driver_name")):
        raise click.BadParameter(f"{driver!r} {problem}", param_hint="--driver-name")
    return Policy(
        evict=given.pop("evict"),
        most_evictions=given.pop("max_evictions"),
        hold_down=given.pop("hold_down"),
        degraded=given.pop("degraded"),
        verify=not given.pop("no_verify"),
        driver=driver,
        taint_nodes=taint_nodes,
    )


def _a_time(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    import time
    from datetime import UTC, datetime

    if text is None or text == "now" or (text.isascii() and text.isdigit() and len(text) < 12):
        return None if text is None else time.time() if text == "now" else float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a time such as 2026-01-01T00:00:00Z, Unix seconds, or now") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@click.group()
def faults() -> None:
    """Turn Ascend (MindCluster) fault reports into device taints."""


@faults.command()
@options.sources
@policy_options
@click.option(
    "--now", callback=_a_time, metavar="TIME", help="For files: apply staleness and the hold-down as of then."
)
@options.release
@options.output
def show(clusterd: bool, now: float | None, release: str, output: str, **given: Any) -> int:
    """Show the faults in reports, their taints, and the pods that they affect.

    -o json and -o yaml give the DeviceTaintRules, for kubectl apply. Exit status 1 if a report had to be ignored,
    or a card's name was not understood.
    """
    import time

    from kubedevice.analysis.fault_reports import read_reports
    from kubedevice.analysis.permissions import permission_reason
    from kubedevice.cli.loading import gather_inputs
    from kubedevice.cli.render.faults import show_faults
    from kubedevice.cli.render.formats import show_document
    from kubedevice.cli.render.terminal import warn
    from kubedevice.faults.fleet import Fleet
    from kubedevice.faults.sources import last_written
    from kubedevice.manifests.findings import describe
    from kubedevice.model.codec import encode
    from kubedevice.model.releases import parse_release
    from kubedevice.remedy import show

    policy, target = _policy(given), parse_release(release)
    inputs = gather_inputs(**given, heeds_reports=False)
    now = time.time() if now is None and given["live"] else now
    fleet, problems, notes = Fleet(policy, now), list[str](), list[str]()
    if given["live"]:
        config_maps, served = show.read_live_reports(given["kubeconfig"], given["context"], clusterd)
        problems += (
            f"a report is ignored: {text}" for each in config_maps for text in fleet.read(each, last_written(each))
        )
        target, notes = served or target, [show.NO_RULES] * (served is None)
        notes += [f"affected pods may be missing: {permission_reason(inputs.gaps).message}"] if inputs.gaps else []
    problems += describe(read_reports(fleet, inputs.manifests.config_maps))
    objects = [each.object for each in inputs.manifests.items]
    rows = show.rows_of(fleet, objects, policy, target)
    if not fleet.cache.nodes and not problems and not fleet.topology.places:
        notes.append(
            "there are no fault reports" + ("; does this cluster need --clusterd?" * (given["live"] and not clusterd))
        )
    unknown = show.unknown_names(fleet, objects, rows, policy)
    for text in (*problems, *unknown, *notes, *show.remarks(rows, policy)):
        warn(text)
    if output == "text":
        show_faults(rows, len(fleet.cache.nodes), len(problems), bool(unknown), now)
    else:
        items = [encode(rule, show.rule_version(target)) for row in rows for rule in row.verdict.rules]
        show_document({"apiVersion": "v1", "kind": "List", "items": items}, output)
    return int(bool(problems or unknown))


@faults.command()
@options.connection
@policy_options
@click.option("--taint-nodes", is_flag=True, help="Also taint the node for a fault of all of it, under the same cap.")
@click.option("--dry-run", is_flag=True, help="Log what would be written, and write nothing. It takes no lease.")
@click.option("-n", "--namespace", default="kube-system", show_default=True, metavar="NAME", help="Of the lease.")
@click.option("--no-leader-election", is_flag=True, help="Act at once. Only for the sole controller.")
@click.option("--listen", metavar="[HOST]:PORT", help="For /healthz, /readyz and /metrics.")
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info", show_default=True
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
def watch(
    kubeconfig: Path | None,
    context: str | None,
    clusterd: bool,
    taint_nodes: bool,
    dry_run: bool,
    namespace: str,
    no_leader_election: bool,
    listen: str | None,
    log_level: str,
    log_format: str,
    **given: Any,
) -> int:
    """Keep a cluster's DeviceTaintRules in step with its fault reports, until SIGTERM."""
    from kubedevice.cli.signals import run_until_interrupted
    from kubedevice.remedy import daemon
    from kubedevice.remedy.controller import Controller
    from kubedevice.system.telemetry.logs import start_logging
    from kubedevice.system.telemetry.probe_server import Address

    policy = _policy(given, taint_nodes)
    try:
        address = Address.parse(listen) if listen else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None
    start_logging(log_level, log_format, sys.stderr)
    station = daemon.Options(kubeconfig, context, None if dry_run or no_leader_election else namespace, address)
    with suppress(SystemExit):  # a signal is how it is meant to end
        run_until_interrupted(daemon.watch(station, lambda client: Controller(client, policy, clusterd, dry_run)))
    return 0


def meaning_of(watch_flags: Sequence[str]) -> dict[str, Any]:
    """For a Deployment that is to run `watch` with them."""
    try:
        meaning = watch.make_context("faults watch", list(watch_flags), help_option_names=[]).params
        _policy(dict(meaning))
    except click.UsageError as error:
        raise click.BadParameter(error.format_message(), param_hint="--faults") from None
    if any(meaning[name] for name in ("kubeconfig", "context", "listen")) or meaning["namespace"] != "kube-system":
        raise click.BadParameter("the Deployment decides the connection, -n and --listen", param_hint="--faults")
    return meaning
