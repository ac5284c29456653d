"""Options that several commands share."""

import click

files = click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    required=True,
    metavar="FILE",
    help="Manifests: a file, a directory, or - for standard input. Repeat it for more.",
)
namespace = click.option(
    "-n", "--namespace", default="default", metavar="NAME", help="For objects that name none.", show_default=True
)
output = click.option(
    "-o", "--output", type=click.Choice(["text", "json", "yaml"]), default="text", help="The result's format."
)
