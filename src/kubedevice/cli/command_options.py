"""The flags of each command."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

import click

from kubedevice.cli import options as shared
from kubedevice.cli.options import PATH, Options, argument, default_option, option, output_option

if TYPE_CHECKING:
    from kubedevice.faults.rules import Policy

_MOST_NODES = 500
_SECONDS = click.IntRange(1, 86400)
_COUNT = click.IntRange(min=0)


class RunOptions(Options):
    sources: shared.Sources
    drivers: shared.Drivers
    kubelet_config: Path | None = shared.KUBELET_CONFIG
    provider_config: Path | None = option(
        "--image-credential-provider-config",
        type=PATH,
        metavar="FILE",
        help="As for the kubelet. Shows which images would be pulled, and with whose credentials.",
    )
    provider_dir: Path | None = option(
        "--image-credential-provider-bin-dir", type=PATH, metavar="DIR", help="As for the kubelet."
    )
    release: str = shared.RELEASE
    budget: int | None = shared.BUDGET
    output: str = shared.OUTPUT


class PlanOptions(Options):
    sources: shared.Sources
    headroom: bool = option(
        "--headroom", is_flag=True, help="Say how many more pods of each workload fit, and what runs out."
    )
    scheduling: shared.Scheduling
    output: str = output_option("text", "json", "yaml", "html", note="html is a map of the devices after the plan.")


class WhyOptions(Options):
    pod: str = argument(default="", required=False)
    sources: shared.Sources
    scheduling: shared.Scheduling
    output: str = shared.OUTPUT


class LintOptions(Options):
    files: tuple[str, ...] = shared.FILES
    namespace: str | None = shared.NAMESPACE
    release: str = shared.RELEASE
    output: str = shared.OUTPUT


class CheckOptions(Options):
    spec: str | None = shared.DRIVER
    driver_options: tuple[str, ...] = shared.DRIVER_OPTIONS
    command: str | None = option(
        "--driver-command",
        metavar="'PROGRAM ARGS'",
        help="A driver in any language. It gets KUBECONFIG and NODE_NAME, and {kubeconfig}, {node}, {registry}, "
        "{plugins}, {device_plugins} and {cdi} are filled in.",
    )
    standard_paths: bool = option(
        "--standard-paths", is_flag=True, help="Use /var/lib/kubelet and /var/run/cdi, in a private mount namespace."
    )
    files: tuple[str, ...] = shared.FILES
    only: tuple[str, ...] = option("--only", multiple=True, metavar="RULE,...", help="Judge only these.")
    skip: tuple[str, ...] = option("--skip", multiple=True, metavar="RULE,...", help="Leave these out.")
    expect_fail: tuple[str, ...] = option(
        "--expect-fail", multiple=True, metavar="RULE,...", help="Their failures do not count."
    )
    list_rules: bool = option("--list", is_flag=True, help="Show the rules, and run nothing.")
    timeout: float = shared.DRIVER_TIMEOUT
    kubelet_config: Path | None = shared.KUBELET_CONFIG
    junit: Path | None = option(
        "--junit", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Also write JUnit XML."
    )
    output: str = shared.OUTPUT


class ClusterOptions(Options):
    command: tuple[str, ...] = argument(nargs=-1, metavar="[-- COMMAND...]")
    data: Path | None = option(
        "--data", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Keep the cluster there."
    )
    nodes: int | None = option(
        "--nodes",
        type=click.IntRange(0, _MOST_NODES),
        metavar="N",
        help="node-1 to node-N, each running the drivers.  [default: 1, or 0 for a dump without drivers]",
    )
    drivers: shared.Drivers
    sources: shared.Sources
    release: str = default_option("--release", "1.34", "VERSION", help="The Kubernetes to be, 1.30 to 1.34.")
    gates: tuple[str, ...] = option("--feature-gates", multiple=True, metavar="NAME=BOOL,...", help="As in Kubernetes.")
    apis: tuple[str, ...] = option("--runtime-config", multiple=True, metavar="API=BOOL,...", help="As in Kubernetes.")
    kubelet_config: Path | None = shared.KUBELET_CONFIG
    port: int = option(
        "--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="On loopback.  [default: any]"
    )
    budget: int | None = shared.BUDGET


class ServeOptions(Options):
    driver: shared.ServedDriver
    node_name: str | None = option(
        "--node-name", envvar="NODE_NAME", show_envvar=True, metavar="NAME", help="This node's name."
    )
    kubeconfig: Path | None = option(
        "--kubeconfig", type=PATH, help="By default KUBECONFIG, or the pod's service account."
    )
    context: str | None = shared.CONTEXT
    instance: str = option(
        "--instance",
        envvar="POD_UID",
        show_envvar=True,
        default="",
        metavar="ID",
        help="Lets two processes overlap in a rolling update.",
    )
    listen: str | None = option("--listen", metavar="[HOST]:PORT", help="Serve /healthz, /readyz and /metrics there.")
    log_level: str | None = option(
        "--log-level",
        metavar="LEVEL",
        help="all, debug (adds the driver's tracebacks), info (default), warn, error or none.",
    )
    log_format: str | None = option(
        "--log-format", type=click.Choice(["text", "json"]), help="[default: text; json without --driver]"
    )
    tracing_endpoint: str | None = option(
        "--tracing-endpoint",
        metavar="HOST:PORT",
        help="Send spans there, by OTLP over gRPC.  [default: OTEL_EXPORTER_OTLP_ENDPOINT, or none]",
    )
    devices: tuple[str, ...] = option(
        "--device", multiple=True, metavar="SPEC", help="As for generic-device-plugin. Repeatable."
    )
    config: Path | None = option("--config", type=PATH, metavar="FILE", help="As for generic-device-plugin.")
    domain: str | None = option("--domain", metavar="NAME", help="As for generic-device-plugin.  [default: devic.es]")


class DiscoverOptions(Options):
    spec: str | None = shared.DRIVER
    driver_options: tuple[str, ...] = shared.DRIVER_OPTIONS
    devices: tuple[str, ...] = option(
        "--device", multiple=True, metavar="SPEC", help="As for serve, in place of --driver."
    )
    config: Path | None = option("--config", type=PATH, metavar="FILE", help="As for serve, in place of --driver.")
    domain: str | None = option("--domain", metavar="NAME", help="With --device or --config.  [default: devic.es]")
    timeout: int = default_option(
        "--timeout", 20, "SECONDS", type=_SECONDS, help="How long the driver may take to load, and then to answer."
    )
    output: str = shared.OUTPUT


class ManifestsOptions(Options):
    driver: shared.ServedDriver
    source: str | None = option(
        "--from", metavar="FILE", help="Convert generic-device-plugin's DaemonSet; - is standard input."
    )
    faults: bool = option("--faults", is_flag=True, help="Deploy `faults watch`, with the flags that follow a --.")
    usage_exporter: bool = option("--usage-exporter", is_flag=True, help="Deploy `usage export` on every node.")
    classes_only: bool = option(
        "--classes-only", is_flag=True, help="Only the driver's DeviceClasses, for one that is served by hand."
    )
    leftovers: bool = option(
        "--leftovers", is_flag=True, help="Instead, what earlier manifests left in the cluster, to be deleted."
    )
    kubeconfig: Path | None = option("--kubeconfig", type=PATH, metavar="FILE", help="For --leftovers, as for kubectl.")
    context: str | None = shared.CONTEXT
    image: str | None = option(
        "--image", metavar="IMAGE", help="Built from the Dockerfile.  [default: localhost/kubedevice:latest]"
    )
    namespace: str | None = option("-n", "--namespace", metavar="NAME", help="It must exist.  [default: kube-system]")
    release: str = default_option("--release", "1.34", "VERSION", help="The cluster's oldest Kubernetes.")
    host_paths: tuple[str, ...] = option(
        "--host-path", multiple=True, metavar="PATH[:TYPE]", help="Also mount this from the node."
    )
    node_labels: tuple[str, ...] = option(
        "--node-selector", multiple=True, metavar="KEY=VALUE", help="Only nodes with this label."
    )
    runtime_class: str | None = option("--runtime-class", metavar="NAME", help="The RuntimeClass of the driver's pods.")
    output: str = output_option("yaml", "json")
    watch_flags: tuple[str, ...] = argument(nargs=-1, metavar="[-- FLAGS]")


class KubeletOptions(Options):
    """How to reach the pod resources API of this node's kubelet."""

    socket: Path | None = option(
        "--socket",
        type=PATH,
        metavar="PATH",
        help="The kubelet's.  [default: /var/lib/kubelet/pod-resources/kubelet.sock]",
    )
    socket_version: str | None = option(
        "--socket-version", type=click.Choice(["v1", "v1alpha1"]), help="Of its API.  [default: v1, or else v1alpha1]"
    )
    node_name: str | None = option(
        "--node-name", metavar="NAME", help="This node's.  [default: $NODE_NAME, or the host's name]"
    )


class UsageOptions(Options):
    sources: shared.Sources
    kubelet: KubeletOptions
    nodes: tuple[str, ...] = option("--node", multiple=True, metavar="PATTERN", help="Only these nodes, as in 'gpu-*'.")
    states: tuple[str, ...] = option(
        "--state",
        multiple=True,
        type=click.Choice(["free", "held", "partly-held", "blocked", "tainted", "unknown"]),
        help="Only devices in this state. Repeat it for more.",
    )
    output: str = output_option(
        "text", "table", "map", "json", "yaml", "html", note="text is a map on a terminal, and else a table."
    )


class UsageExportOptions(Options):
    kubelet: KubeletOptions
    connection: shared.Connection
    listen: str = default_option(
        "--listen", "127.0.0.1:9401", "[HOST]:PORT", help="For /metrics and probes. Without a host, on every interface."
    )
    interval: float = default_option("--interval", 10, "SECONDS", type=float, help="How often to ask the kubelet.")
    log_level: str = shared.LOG_LEVEL
    log_format: str = shared.LOG_FORMAT


class FaultOptions(Options):
    """Which fault reports to read, and what to do about a fault."""

    evict: bool = option(
        "--evict", is_flag=True, help="Also evict the pods on broken cards. Otherwise only new work is stopped."
    )
    max_evictions: int = default_option(
        "--max-evictions", 64, "DEVICES", type=_COUNT, help="The cap on how many devices may be evicting at once."
    )
    hold_down: int = default_option(
        "--hold-down", 60, "SECONDS", type=_COUNT, help="How long a faulty card must be well before it is used again."
    )
    degraded: Literal["None", "NoSchedule", "NoExecute"] = default_option(
        "--degraded",
        "None",
        type=click.Choice(["None", "NoSchedule", "NoExecute"]),
        help="The effect for a card that only works poorly.",
    )
    clusterd: bool = option(
        "--clusterd", is_flag=True, help="In a cluster, read ClusterD's aggregates, not each node's reports."
    )
    driver_name: str = default_option("--driver-name", "npu.huawei.com", "NAME", help="The cards' DRA driver.")
    no_verify: bool = option("--no-verify", is_flag=True, help="Accept reports whose CheckCode does not match.")

    def policy(self, taint_nodes: bool = False) -> "Policy":
        from kubedevice.faults.rules import Policy
        from kubedevice.model.names import driver_name

        if problem := driver_name(self.driver_name):
            raise click.BadParameter(f"{self.driver_name!r} {problem}", param_hint="--driver-name")
        return Policy(
            evict=self.evict,
            most_evictions=self.max_evictions,
            hold_down=self.hold_down,
            degraded=self.degraded,
            verify=not self.no_verify,
            driver=self.driver_name,
            taint_nodes=taint_nodes,
        )


def _a_time(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None or text == "now" or (text.isascii() and text.isdigit() and len(text) < 12):
        return None if text is None else time.time() if text == "now" else float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a time such as 2026-01-01T00:00:00Z, Unix seconds, or now") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class FaultsShowOptions(Options):
    sources: shared.Sources
    faults: FaultOptions
    now: float | None = option(
        "--now", callback=_a_time, metavar="TIME", help="For files: apply staleness and the hold-down as of then."
    )
    release: str = shared.RELEASE
    output: str = shared.OUTPUT


class FaultsWatchOptions(Options):
    connection: shared.Connection
    faults: FaultOptions
    taint_nodes: bool = option(
        "--taint-nodes", is_flag=True, help="Also taint the node for a fault of all of it, under the same cap."
    )
    dry_run: bool = option(
        "--dry-run", is_flag=True, help="Log what would be written, and write nothing. It takes no lease."
    )
    namespace: str = option(
        "-n", "--namespace", default="kube-system", show_default=True, metavar="NAME", help="Of the lease."
    )
    no_leader_election: bool = option(
        "--no-leader-election", is_flag=True, help="Act at once. Only for the sole controller."
    )
    listen: str | None = option("--listen", metavar="[HOST]:PORT", help="For /healthz, /readyz and /metrics.")
    log_level: str = shared.LOG_LEVEL
    log_format: str = shared.LOG_FORMAT


class ProviderOptions(Options):
    """The credential providers to ask, and the pod to ask for."""

    config: Path = option(
        "--config", required=True, type=PATH, metavar="FILE", help="A CredentialProviderConfig, or a directory of them."
    )
    bin_dir: Path = option("--bin-dir", required=True, type=PATH, metavar="DIR", help="Where the providers are.")
    namespace: str = option(
        "-n", "--namespace", default="default", show_default=True, metavar="NAME", help="The pod's."
    )
    service_account: str = default_option("--service-account", "default", "NAME", help="The pod's, or '' for none.")
    annotations: tuple[str, ...] = option(
        "--annotation", multiple=True, metavar="KEY=VALUE", help="Of the service account. Repeatable."
    )
    token_file: BinaryIO | None = option(
        "--token-file",
        type=click.File("rb"),
        metavar="FILE",
        help="The account's token, or - for standard input.  [default: an unsigned stand-in]",
    )
    timeout: int = default_option("--timeout", 60, "SECONDS", type=_SECONDS, help="How long a provider may take.")
    release: str = shared.RELEASE


class CredentialsCheckOptions(Options):
    images: tuple[str, ...] = option(
        "--image",
        multiple=True,
        metavar="IMAGE",
        help="What to ask about. Repeatable.  [default: one made up for each pattern]",
    )
    providers: ProviderOptions
    output: str = shared.OUTPUT


class CredentialsGetOptions(Options):
    image: str = argument()
    providers: ProviderOptions
    output: str = shared.OUTPUT
    show_secrets: bool = option("--show-secrets", is_flag=True, help="Print the passwords too.")


class CredentialsRecordsOptions(Options):
    directory: Path = argument(metavar="DIR", type=PATH)
    output: str = shared.OUTPUT
