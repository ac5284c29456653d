"""`-o json` and `-o yaml`."""

import click
import msgspec

from kubedevice.model.codec import to_json


def show_document(document: object, output: str) -> None:
    """Prints a result as JSON or YAML, in UTF-8 whatever the locale."""
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(document, enc_hook=str), indent=2))
    else:
        from kubedevice.manifests.yaml_writer import dump_yaml

        click.echo(dump_yaml(to_json(document)).encode(), nl=False)
