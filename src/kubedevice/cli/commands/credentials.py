"""`kubedevice credentials`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from kubedevice.cli import options
from kubedevice.cli.render.terminal import show, warn
from kubedevice.system.text import printable

if TYPE_CHECKING:
    from kubedevice.credentials.config import LoadedConfig
    from kubedevice.credentials.pods import Pod

_LONGEST_TOKEN = 1 << 16

_provider_options = options.together(
    click.option(
        "--config",
        required=True,
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A CredentialProviderConfig, or a directory of them.",
    ),
    click.option(
        "--bin-dir", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where the providers are."
    ),
    click.option("-n", "--namespace", default="default", show_default=True, metavar="NAME", help="The pod's."),
    click.option(
        "--service-account", default="default", show_default=True, metavar="NAME", help="The pod's, or '' for none."
    ),
    click.option(
        "--annotation", "annotations", multiple=True, metavar="KEY=VALUE", help="Of the service account. Repeatable."
    ),
    click.option(
        "--token-file",
        type=click.File("rb"),
        metavar="FILE",
        help="The account's token, or - for standard input.  [default: an unsigned stand-in]",
    ),
    click.option(
        "--timeout",
        type=click.IntRange(min=1, max=86400),
        default=60,
        show_default=True,
        metavar="SECONDS",
        help="How long a provider may take.",
    ),
    options.release,
    options.output,
)


@click.group()
def credentials() -> None:
    """Try image credential providers without a node."""


@credentials.command()
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="IMAGE",
    help="What to ask about. Repeatable.  [default: one made up for each pattern]",
)
@_provider_options
def check(
    images: tuple[str, ...], config: Path, bin_dir: Path, timeout: float, release: str, output: str, **account: Any
) -> int:
    """Validate a config, and put each provider through the protocol.

    Exit status 1 if the kubelet would refuse the config or an answer.
    """
    from dataclasses import asdict

    from kubedevice.cli.render.credentials import check_lines
    from kubedevice.cli.signals import run_until_interrupted
    from kubedevice.credentials.checking import Trial, try_provider
    from kubedevice.credentials.images import parse_image
    from kubedevice.credentials.plugin import Provider

    given = [parse_image(each) for each in images]
    reading = _read(config, bin_dir, release)
    usable = [] if reading.mistakes else reading.providers
    wanted = (
        each.token_attributes.required_service_account_annotation_keys for each in usable if each.token_attributes
    )
    pod = _pod(**account, assumed=[key for keys in wanted for key in keys])
    for image in given:
        if usable and not any(Provider(each, bin_dir).matches(image) for each in usable):
            raise click.BadParameter(f"no provider matches {image.name}; `get` says why", param_hint="--image")

    async def try_all() -> list[Trial]:
        return [trial for each in usable for trial in await try_provider(each, bin_dir, timeout, pod, given)]

    trials = run_until_interrupted(try_all())
    passed = not reading.mistakes and not any(each.failure for each in trials)
    report = {"passed": passed, "findings": list(map(asdict, reading.mistakes)), "trials": list(map(asdict, trials))}
    _show(report, output, lambda _: check_lines(reading.mistakes, trials))
    return int(not passed)


@credentials.command()
@click.argument("image")
@_provider_options
@click.option("--show-secrets", is_flag=True, help="Print the passwords too.")
def get(
    image: str,
    config: Path,
    bin_dir: Path,
    timeout: float,
    release: str,
    output: str,
    show_secrets: bool,
    **account: Any,
) -> int:
    """Show which providers match an image, and what they answer.

    Exit status 1 if there are no credentials for it.
    """
    from kubedevice.cli.render.credentials import lookup_lines
    from kubedevice.cli.signals import run_until_interrupted
    from kubedevice.credentials.images import parse_image
    from kubedevice.credentials.plugin import Provider
    from kubedevice.credentials.reports import look_up

    reading = _read(config, bin_dir, release)
    reading.require_valid()
    providers = [Provider(each, bin_dir, timeout) for each in reading.providers]
    report = run_until_interrupted(look_up(providers, parse_image(image), _pod(**account), show_secrets))
    _show(report, output, lookup_lines)
    return int(not report["credentials"])


@credentials.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@options.output
def records(directory: Path, output: str) -> int:
    """Show who may use which image on a node.

    DIR is the kubelet's root, such as /var/lib/kubelet, or its image_manager. Exit status 1 if a record is corrupt.
    """
    from kubedevice.cli.render.credentials import record_lines
    from kubedevice.credentials.reports import list_records

    report = list_records(directory)
    _show(report, output, record_lines)
    return int(bool(report["corrupt"]))


def _read(config: Path, bin_dir: Path, release: str) -> "LoadedConfig":
    from kubedevice.credentials.config import read_config
    from kubedevice.model.releases import PROVIDER_TOKENS, parse_release

    target = parse_release(release)
    reading = read_config(config, bin_dir, target, token_gate=True)
    for each in reading.warnings:
        warn(str(each))
    is_off = target.has(PROVIDER_TOKENS) and not target.enables(PROVIDER_TOKENS)
    if is_off and any(each.token_attributes for each in reading.providers):
        warn(f"tokenAttributes {target.why_off(PROVIDER_TOKENS)}")
    return reading


def _pod(
    namespace: str,
    service_account: str,
    annotations: tuple[str, ...],
    token_file: BinaryIO | None,
    assumed: Iterable[str] = (),
) -> "Pod":
    """The `assumed` annotations get a made-up value unless they are given."""
    from kubedevice.credentials.pods import Pod, ServiceAccount

    if not all(each.find("=") > 0 for each in annotations):
        raise click.BadParameter("must be of the form KEY=VALUE", param_hint="--annotation")
    if not service_account:
        if annotations or token_file:
            raise click.UsageError("--annotation and --token-file need a service account")
        return Pod(namespace, "sample")
    values = dict.fromkeys(assumed, "sample") | dict(each.split("=", 1) for each in annotations)
    token = _read_token(token_file) if token_file else ""

    async def given_token(_audience: str) -> str:
        return token

    return Pod(namespace, "sample", account=ServiceAccount(service_account, "", values, given_token if token else None))


def _read_token(file: BinaryIO) -> str:
    from kubedevice.manifests.files import decode_file

    content = file.read(_LONGEST_TOKEN + 1)
    words = decode_file("", content).text.split()
    if len(content) > _LONGEST_TOKEN or len(words) != 1:
        raise click.BadParameter("must hold one token, as `kubectl create token` prints it", param_hint="--token-file")
    return words[0]


def _show(report: dict[str, Any], output: str, lines: Callable[[dict[str, Any]], Iterable[str]]) -> None:
    from kubedevice.cli.render.formats import show_document

    if output == "text":
        show("\n".join(printable(each, indent="      ") for each in lines(report)))
    else:
        show_document(report, output)
