"""`kubedevice dump`."""

import secrets

import click
import msgspec

from kubedevice.analysis.dump import dump_items
from kubedevice.analysis.inputs import LiveCluster, default_namespace
from kubedevice.analysis.live import read_cluster
from kubedevice.analysis.permissions import permission_reason
from kubedevice.cli.command_options import DumpOptions
from kubedevice.cli.render import progress_bar, warn
from kubedevice.cli.render.formats import show_document


def dump(options: DumpOptions) -> int:
    cluster = LiveCluster(options.connection.kubeconfig, options.connection.context)
    namespace = default_namespace(options.namespace, cluster)
    with progress_bar():
        listing = read_cluster(cluster.kubeconfig, cluster.context, namespace)
    if gaps := list(listing.gaps([namespace])):
        warn(f"the dump is incomplete: {permission_reason(gaps).message}")
    items = dump_items(listing, secrets.token_hex(16))
    if options.output == "yaml":
        show_document({"apiVersion": "v1", "kind": "List", "items": list(items)}, "yaml")
    else:  # an object on each line is small, and still suits grep and diff
        click.echo(b'{"apiVersion":"v1","kind":"List","items":[\n%b\n]}' % b",\n".join(map(msgspec.json.encode, items)))
    return 0
