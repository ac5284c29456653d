"""`kubedevice serve`."""

from pathlib import Path

import click

_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--driver", "spec", required=True, metavar="DRIVER", help="fake, a .py file, or module:Class.")
@click.option("--driver-option", "options", multiple=True, metavar="KEY=VALUE", help="For the driver's constructor.")
@click.option("--node-name", envvar="NODE_NAME", show_envvar=True, metavar="NAME", help="This node's name.")
@click.option("--kubeconfig", type=_PATH, help="By default KUBECONFIG, or the pod's service account.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.")
@click.option("--kubelet-dir", type=_PATH, default="/var/lib/kubelet", show_default=True, help="The kubelet's root.")
@click.option("--cdi-dir", type=_PATH, default="/var/run/cdi", show_default=True, help="Where CDI files go.")
@click.option(
    "--api", type=click.Choice(["dra"]), default="dra", show_default=True, expose_value=False, help="What to serve."
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
    help="debug adds the driver's tracebacks.",
)
def serve(
    spec: str,
    options: tuple[str, ...],
    node_name: str | None,
    kubeconfig: Path | None,
    context: str | None,
    kubelet_dir: Path,
    cdi_dir: Path,
    log_level: str,
) -> None:
    """Run a driver on a real node, until SIGTERM."""
    import asyncio
    import logging

    from kubedevice.driver import daemon
    from kubedevice.driver.errors import DriverError
    from kubedevice.drivers.loading import load_driver
    from kubedevice.drivers.options import parse_options
    from kubedevice.model import names
    from kubedevice.model.problems import InputError
    from kubedevice.wire.paths import NodePaths

    logging.basicConfig(level=log_level.upper(), format="%(asctime)s %(levelname)s %(message)s")
    driver = load_driver(spec, parse_options(options))
    if not node_name:
        raise InputError("the node's name is needed: set NODE_NAME or pass --node-name")
    if problem := names.dns_subdomain(node_name):
        raise InputError(f"the node name {node_name!r} {problem}")
    paths = NodePaths(kubelet_dir.absolute(), (cdi_dir.absolute(),))
    try:
        asyncio.run(daemon.serve(driver, node_name=node_name, paths=paths, kubeconfig=kubeconfig, context=context))
    except DriverError as error:
        raise click.ClickException(str(error)) from error
