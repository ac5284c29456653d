"""The flags of each command, one class for each. `options` says how a field becomes a flag."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

import click

from kubedevice.cli import options as shared
from kubedevice.cli.options import Options, argument, option, output_option

if TYPE_CHECKING:
    from kubedevice.faults.rules import Policy

_DeviceState = Literal["free", "held", "partly-held", "blocked", "tainted", "unknown", "cordoned", "unreachable"]
_MOST_NODES = 500
_SECONDS = click.IntRange(1, 86400)
_COUNT = click.IntRange(min=0)


class RunOptions(Options):
    """The flags of `kubedevice run`."""

    sources: shared.Sources
    drivers: shared.Drivers
    kubelet_config: Path | None = shared.KUBELET_CONFIG
    provider_config: Path | None = option(
        "--image-credential-provider-config FILE",
        "As for the kubelet. Shows which images would be pulled, and with whose credentials.",
    )
    provider_dir: Path | None = option("--image-credential-provider-bin-dir DIR", "As for the kubelet.")
    release: str | None = shared.RELEASE_OF_INPUT
    gates: tuple[str, ...] = shared.FEATURE_GATES
    budget: int | None = shared.BUDGET
    output: shared.Output = shared.OUTPUT


class PlanOptions(Options):
    """The flags of `kubedevice plan`."""

    sources: shared.Sources
    all_namespaces: bool = shared.ALL_NAMESPACES
    everything: bool = option("--all", "Show every pod with its devices, also those that are not asked about.")
    headroom: bool = option("--headroom", "Say how many more pods of each workload fit, and what runs out.")
    scheduling: shared.Scheduling
    output: Literal["text", "json", "yaml", "html"] = output_option(
        "text", "html is a map of the devices after the plan."
    )


class WhyOptions(Options):
    """The flags of `kubedevice why`."""

    pod: str = argument(default="", required=False)
    sources: shared.Sources
    all_namespaces: bool = shared.ALL_NAMESPACES
    everything: bool = option("--all", "Explain everything in full, also what is not asked about.")
    scheduling: shared.Scheduling
    output: shared.Output = shared.OUTPUT


class DumpOptions(Options):
    """The flags of `kubedevice dump`."""

    connection: shared.Connection
    all_namespaces: bool = shared.ALWAYS_ALL_NAMESPACES
    namespace: str | None = option(
        "-n, --namespace NAME", "Where to list what the account may not list everywhere.  [default: the context's]"
    )
    output: Literal["json", "yaml"] = output_option("json", "JSON, the default, is read much faster.")


class LintOptions(Options):
    """The flags of `kubedevice lint`."""

    paths: tuple[str, ...] = argument(nargs=-1, metavar="[PATH]...", type=click.Path(readable=False))
    files: tuple[str, ...] = shared.FILES
    namespace: str | None = shared.NAMESPACE
    release: str | None = option("--release VERSION", "The Kubernetes to check against.  [default: 1.34]")
    gates: tuple[str, ...] = shared.FEATURE_GATES
    specs: tuple[str, ...] = option("--driver DRIVER", "Check the opaque configs for this driver too. Repeatable.")
    driver_options: tuple[str, ...] = option("--driver-option KEY=VALUE", "For each driver whose constructor takes it.")
    ignore: tuple[str, ...] = option("--ignore CODE,...", "Leave out the findings with these codes. Repeatable.")
    exclude: tuple[str, ...] = option("--exclude PATTERN", "Skip the files and directories that match. Repeatable.")
    changed: bool = option("--changed", "The files are those of a commit, and need not be manifests. For pre-commit.")
    output: Literal["text", "json", "yaml", "github", "sarif"] = output_option(
        "text", "github annotates a pull request, and sarif is for code scanning."
    )


class CheckOptions(Options):
    """The flags of `kubedevice check`."""

    spec: str | None = shared.DRIVER
    driver_options: tuple[str, ...] = shared.DRIVER_OPTIONS
    command: str | None = option(
        "--driver-command 'PROGRAM ARGS'",
        "A driver in any language. It gets KUBECONFIG and NODE_NAME, and {kubeconfig}, {node}, {registry}, "
        "{plugins}, {device_plugins}, {cdi} and {nri} are filled in.",
    )
    api: shared.Api = option("--api", "What --driver serves, and whose rules are judged.", default="both")
    standard_paths: bool = option(
        "--standard-paths", "Use /var/lib/kubelet and /var/run/cdi, in a private mount namespace."
    )
    files: tuple[str, ...] = shared.FILES
    release: str | None = option("--release VERSION", "The Kubernetes to be, from 1.34.")
    gates: tuple[str, ...] = shared.FEATURE_GATES
    only: tuple[str, ...] = option("--only RULE,...", "Judge only these.")
    skip: tuple[str, ...] = option("--skip RULE,...", "Leave these out.")
    expect_fail: tuple[str, ...] = option("--expect-fail RULE,...", "Their failures do not count.")
    list_rules: bool = option("--list", "Show the rules, and run nothing.")
    timeout: float = shared.DRIVER_TIMEOUT
    kubelet_config: Path | None = shared.KUBELET_CONFIG
    junit: Path | None = option(
        "--junit FILE", "Also write JUnit XML.", type=click.Path(dir_okay=False, path_type=Path)
    )
    output: shared.Output = shared.OUTPUT


class ClusterOptions(Options):
    """The flags of `kubedevice cluster`."""

    command: tuple[str, ...] = argument(nargs=-1, metavar="[-- COMMAND...]")
    data: Path | None = option(
        "--data DIR", "Keep the cluster there.", type=click.Path(file_okay=False, path_type=Path)
    )
    nodes: int | None = option(
        "--nodes N",
        "node-1 to node-N, each running the drivers.  [default: 1, or 0 for a dump without drivers]",
        type=click.IntRange(0, _MOST_NODES),
    )
    drivers: shared.Drivers
    sources: shared.Sources
    release: str = option("--release VERSION", "The Kubernetes to be, 1.30 to 1.38.", default="1.34")
    gates: tuple[str, ...] = shared.FEATURE_GATES
    apis: tuple[str, ...] = option("--runtime-config API=BOOL,...", "As in Kubernetes.")
    kubelet_config: Path | None = shared.KUBELET_CONFIG
    port: int = option(
        "--port PORT", "On loopback.  [default: any]", type=click.IntRange(0, 65535), default=0, show_default=False
    )
    budget: int | None = shared.BUDGET


class ServeOptions(Options):
    """The flags of `kubedevice serve`."""

    driver: shared.ServedDriver
    controller: bool = option(
        "--controller", "Run the file's Controller, once for the cluster, in place of its Driver."
    )
    node_name: str | None = option("--node-name NAME", "This node's name.", envvar="NODE_NAME", show_envvar=True)
    kubeconfig: Path | None = option("--kubeconfig", "By default KUBECONFIG, or the pod's service account.")
    context: str | None = shared.CONTEXT
    instance: str = option(
        "--instance ID",
        "Lets two processes overlap in a rolling update.",
        envvar="POD_UID",
        show_envvar=True,
        default="",
        show_default=False,
    )
    listen: str | None = option("--listen [HOST]:PORT", "Serve /healthz, /readyz and /metrics there.")
    log_level: str | None = option(
        "--log-level LEVEL", "all, debug (adds the driver's tracebacks), info (default), warn, error or none."
    )
    log_format: shared.LogFormat | None = option("--log-format", "[default: text; json without --driver]")
    tracing_endpoint: str | None = option(
        "--tracing-endpoint HOST:PORT",
        "Send spans there, by OTLP over gRPC.  [default: OTEL_EXPORTER_OTLP_ENDPOINT, or none]",
    )
    devices: tuple[str, ...] = option("--device SPEC", "As for generic-device-plugin. Repeatable.")
    config: Path | None = option("--config FILE", "As for generic-device-plugin.")
    domain: str | None = option("--domain NAME", "As for generic-device-plugin.  [default: devic.es]")


class DiscoverOptions(Options):
    """The flags of `kubedevice discover`."""

    spec: str | None = shared.DRIVER
    driver_options: tuple[str, ...] = shared.DRIVER_OPTIONS
    devices: tuple[str, ...] = option("--device SPEC", "As for serve, in place of --driver.")
    config: Path | None = option("--config FILE", "As for serve, in place of --driver.")
    domain: str | None = option("--domain NAME", "Without --driver.  [default: devic.es]")
    timeout: int = option(
        "--timeout SECONDS", "How long the driver may take to load, and then to answer.", type=_SECONDS, default=20
    )
    output: shared.Output = shared.OUTPUT


class ManifestsOptions(Options):
    """The flags of `kubedevice manifests`."""

    driver: shared.ServedDriver
    source: str | None = option("--from FILE", "Convert generic-device-plugin's DaemonSet; - is standard input.")
    faults: bool = option("--faults", "Deploy `faults watch`, with the flags that follow a --.")
    usage_exporter: bool = option("--usage-exporter", "Deploy `usage export` on every node.")
    classes_only: bool = option("--classes-only", "Only the driver's DeviceClasses, for one that is served by hand.")
    pod_monitor: bool = option("--pod-monitor", "Also a PodMonitor for each daemon, for the Prometheus Operator.")
    leftovers: bool = option("--leftovers", "Instead, what earlier manifests left in the cluster, to be deleted.")
    kubeconfig: Path | None = option("--kubeconfig FILE", "For --leftovers, as for kubectl.")
    context: str | None = shared.CONTEXT
    image: str | None = option("--image IMAGE", "Built from the Dockerfile.  [default: localhost/kubedevice:latest]")
    namespace: str | None = option("-n, --namespace NAME", "It must exist.  [default: kube-system]")
    release: str = option("--release VERSION", "The cluster's oldest Kubernetes.", default="1.34")
    host_paths: tuple[str, ...] = option("--host-path PATH[:TYPE]", "Also mount this from the node.")
    node_labels: tuple[str, ...] = option("--node-selector KEY=VALUE", "Only nodes with this label.")
    runtime_class: str | None = option("--runtime-class NAME", "The RuntimeClass of the driver's pods.")
    output: Literal["yaml", "json"] = output_option("yaml")
    watch_flags: tuple[str, ...] = argument(nargs=-1, metavar="[-- FLAGS]")


class KubeletOptions(Options):
    """How to reach the pod resources API of this node's kubelet."""

    socket: Path | None = option(
        "--socket PATH", "The kubelet's.  [default: /var/lib/kubelet/pod-resources/kubelet.sock]"
    )
    socket_version: Literal["v1", "v1alpha1"] | None = option(
        "--socket-version", "Of its API.  [default: v1, or else v1alpha1]"
    )
    node_name: str | None = option("--node-name NAME", "This node's.  [default: $NODE_NAME, or the host's name]")


class UsageSources(shared.Sources):
    """The sources of `usage`, whose -n also selects."""

    files: tuple[str, ...]
    live: bool | None
    connection: shared.Connection
    namespace: str | None = option(
        "-n, --namespace NAME", "Only what this namespace holds. It is also that of objects that name none."
    )


def _a_grouping(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text in (None, "namespace", "owner", "class"):
        return text
    from kubedevice.model.names import label_key

    if not text or not text.startswith("label="):
        raise click.BadParameter(f"{text!r} is not one of namespace, owner, label=KEY and class")
    if problem := label_key(key := text.removeprefix("label=")):
        raise click.BadParameter(f"{key!r} is no label's key: {problem}")
    return text


class UsageOptions(Options):
    """The flags of `kubedevice usage`."""

    sources: UsageSources
    all_namespaces: bool = option("-A, --all-namespaces", "Every namespace, whatever -n says. That is the default.")
    kubelet: KubeletOptions
    nodes: tuple[str, ...] = option("--node PATTERN", "Only these nodes, as in 'gpu-*'.")
    states: tuple[_DeviceState, ...] = option("--state", "Only devices in this state. Repeat it for more.")
    classes: tuple[str, ...] = option("--class NAME", "Only this DeviceClass or extended resource. Repeat it for more.")
    by: str | None = option(
        "--by namespace|owner|label=KEY|class",
        "Add up what is held by namespace, top workload or a label of the pods. class gives only the totals.",
        callback=_a_grouping,
    )
    output: Literal["text", "table", "map", "json", "yaml", "csv", "html"] = output_option(
        "text", "text is a map on a terminal, and else a table."
    )


class UsageExportOptions(Options):
    """The flags of `kubedevice usage export`."""

    kubelet: KubeletOptions
    connection: shared.Connection
    listen: str = option(
        "--listen [HOST]:PORT", "For /metrics and probes. Without a host, on every interface.", default="127.0.0.1:9401"
    )
    interval: float = option("--interval SECONDS", "How often to ask the kubelet.", default=10, type=float)
    log_level: shared.LogLevel = shared.LOG_LEVEL
    log_format: shared.LogFormat = shared.LOG_FORMAT


class FaultOptions(Options):
    """Which fault reports to read, and what to do about a fault."""

    evict: bool = option("--evict", "Also evict the pods on broken cards. Otherwise only new work is stopped.")
    max_evictions: int = option(
        "--max-evictions DEVICES", "The cap on how many devices may be evicting at once.", type=_COUNT, default=64
    )
    hold_down: int = option(
        "--hold-down SECONDS", "How long a faulty card must be well before it is used again.", type=_COUNT, default=60
    )
    degraded: Literal["None", "NoSchedule", "NoExecute"] = option(
        "--degraded", "The effect for a card that only works poorly.", default="None"
    )
    clusterd: bool = option("--clusterd", "In a cluster, read ClusterD's aggregates, not each node's reports.")
    driver_name: str = option("--driver-name NAME", "The cards' DRA driver.", default="npu.huawei.com")
    no_verify: bool = option("--no-verify", "Accept reports whose CheckCode does not match.")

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
    """The flags of `kubedevice faults show`."""

    sources: shared.Sources
    all_namespaces: bool = shared.ALWAYS_ALL_NAMESPACES
    faults: FaultOptions
    now: float | None = option(
        "--now TIME", "For files: apply staleness and the hold-down as of then.", callback=_a_time
    )
    release: str = shared.RELEASE
    output: shared.Output = shared.OUTPUT


class FaultsWatchOptions(Options):
    """The flags of `kubedevice faults watch`."""

    connection: shared.Connection
    faults: FaultOptions
    taint_nodes: bool = option("--taint-nodes", "Also taint the node for a fault of all of it, under the same cap.")
    dry_run: bool = option("--dry-run", "Log what would be written, and write nothing. It takes no lease.")
    namespace: str = option("-n, --namespace NAME", "Of the lease.", default="kube-system")
    no_leader_election: bool = option("--no-leader-election", "Act at once. Only for the sole controller.")
    listen: str | None = option("--listen [HOST]:PORT", "For /healthz, /readyz and /metrics.")
    log_level: shared.LogLevel = shared.LOG_LEVEL
    log_format: shared.LogFormat = shared.LOG_FORMAT


class ProviderOptions(Options):
    """The credential providers to ask, and the pod to ask for."""

    config: Path = option("--config FILE", "A CredentialProviderConfig, or a directory of them.", required=True)
    bin_dir: Path = option("--bin-dir DIR", "Where the providers are.", required=True)
    namespace: str = option("-n, --namespace NAME", "The pod's.", default="default")
    service_account: str = option("--service-account NAME", "The pod's, or '' for none.", default="default")
    annotations: tuple[str, ...] = option("--annotation KEY=VALUE", "Of the service account. Repeatable.")
    token_file: BinaryIO | None = option(
        "--token-file FILE",
        "The account's token, or - for standard input.  [default: an unsigned stand-in]",
        type=click.File("rb"),
    )
    timeout: int = option("--timeout SECONDS", "How long a provider may take.", type=_SECONDS, default=60)
    release: str = shared.RELEASE


class CredentialsCheckOptions(Options):
    """The flags of `kubedevice credentials check`."""

    images: tuple[str, ...] = option(
        "--image IMAGE", "What to ask about. Repeatable.  [default: one made up for each pattern]"
    )
    providers: ProviderOptions
    output: shared.Output = shared.OUTPUT


class CredentialsGetOptions(Options):
    """The flags of `kubedevice credentials get`."""

    image: str = argument()
    providers: ProviderOptions
    output: shared.Output = shared.OUTPUT
    show_secrets: bool = option("--show-secrets", "Print the passwords too.")


class CredentialsRecordsOptions(Options):
    """The flags of `kubedevice credentials records`."""

    directory: Path = argument(metavar="DIR", type=click.Path(path_type=Path))
    output: shared.Output = shared.OUTPUT


class CompletionOptions(Options):
    """The argument of `kubedevice completion`."""

    shell: str = argument(type=click.Choice(["bash", "zsh", "fish"]))
