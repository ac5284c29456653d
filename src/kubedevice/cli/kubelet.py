"""The options with which `run`, `cluster` and `check` configure the kubelet."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli.options import together
from kubedevice.cli.render.terminal import warn

if TYPE_CHECKING:
    from kubedevice.analysis.inputs import Inputs
    from kubedevice.cluster.image_pulls import Puller
    from kubedevice.cluster.kubelet_config import KubeletConfig
    from kubedevice.model.releases import Release

_PATH = click.Path(path_type=Path)

config = click.option(
    "--kubelet-config", type=_PATH, metavar="FILE", help="A KubeletConfiguration: gates, pull verification, tracing."
)
providers = together(
    click.option(
        "--image-credential-provider-config",
        "provider_config",
        type=_PATH,
        metavar="FILE",
        help="As for the kubelet. Shows which images would be pulled, and with whose credentials.",
    ),
    click.option(
        "--image-credential-provider-bin-dir", "provider_dir", type=_PATH, metavar="DIR", help="As for the kubelet."
    ),
)


@contextmanager
def configured(path: Path | None, release: str) -> "Iterator[KubeletConfig | None]":
    """Traces, if the file says so, until the block ends. Enter it before starting drivers, which then trace too."""
    if path is None:
        yield None
        return
    from kubedevice.cluster.kubelet_config import read_kubelet_config
    from kubedevice.model.releases import parse_release
    from kubedevice.wire.traces import exporting

    found = read_kubelet_config(path, parse_release(release))
    for warning in found.warnings:
        warn(warning)
    with exporting("kubedevice", found.tracing) if found.tracing else nullcontext():
        yield found


def provider_paths(given: dict[str, Any]) -> tuple[Path, Path] | None:
    """Takes the two flags out of `given`."""
    config, directory = given.pop("provider_config"), given.pop("provider_dir")
    if (config is None) != (directory is None):
        raise click.UsageError("--image-credential-provider-config and --image-credential-provider-bin-dir go together")
    return None if config is None else (config, directory)


def puller(
    config: "KubeletConfig | None", providers: tuple[Path, Path] | None, inputs: "Inputs", release: "Release"
) -> "Puller | None":
    """None unless the user has said something about pulling."""
    if not config and not providers:
        return None
    from kubedevice.cluster.image_pulls import Puller
    from kubedevice.cluster.kubelet_config import KubeletConfig
    from kubedevice.model.releases import VERIFICATION

    config = config or KubeletConfig(release)
    if not providers and not config.is_on(VERIFICATION):
        return None
    return Puller(config, providers, inputs.manifests, inputs.namespace, warn)
