"""`kubedevice discover` with no driver: the machine's devices, as a config for the host driver."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from msgspec import to_builtins

from kubedevice.cli.command_options import DiscoverOptions
from kubedevice.cli.render import warn
from kubedevice.drivers.host.config import Config, Entry, TopLevel
from kubedevice.drivers.host.machine import Machine
from kubedevice.drivers.host.suggest import Suggestion, shared_entry, suggest
from kubedevice.drivers.options import parse_options
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.yaml_writer import dump_yaml
from kubedevice.model.codec import to_json


def discover_machine(options: DiscoverOptions) -> int:
    domain = TopLevel(InputFile("", ""), lenient=False).domain(options.domain)
    found = suggest(_machine(options.driver_options))
    if all(each.left_out for each in found):
        warn("this machine has no serial, USB, video, sound, DRI, KVM or FUSE device to offer")
        found.append(Suggestion("A config needs an entry. This one finds nothing here.", shared_entry("fuse")))
    if options.output == "json":
        entries = tuple(each.entry for each in found if each.entry and not each.left_out)
        click.echo(json.dumps(to_builtins(Config(domain, entries)), indent=2))
    else:
        click.echo("\n".join(_lines(domain, found)).encode())  # a config is UTF-8, whatever the locale
    return 0


def _machine(driver_options: Sequence[str]) -> Machine:
    roots = {"dev_root": "/dev", "sys_root": "/sys"}
    for key, value in parse_options(driver_options).items():
        if key.replace("-", "_") not in roots:
            raise click.UsageError(f"without --driver, the only options are {' and '.join(roots)}, not {key!r}")
        if not os.path.isdir(value):
            raise click.UsageError(f"{key}: {value!r} is not a directory")
        roots[key.replace("-", "_")] = value
    return Machine(Path(roots["dev_root"]).resolve(), Path(roots["sys_root"]).resolve())


def _lines(domain: str, found: Sequence[Suggestion]) -> Iterator[str]:
    yield "# This machine's devices. Save this as host.yaml, keep what pods may have, and pass it as --driver."
    yield dump_yaml({"domain": domain}).rstrip()
    yield "devices:"
    for each in sorted(found, key=lambda each: bool(each.left_out)):
        yield ""
        yield f"# {_one_line(each.description)}"
        if each.left_out:
            yield f"# Left out, since {each.left_out}."
        if each.entry:
            yield from (f"# {line}" if each.left_out else line for line in _entry_lines(each.entry))


def _entry_lines(entry: Entry) -> list[str]:
    return dump_yaml([to_json(entry)], ascii_only=True).splitlines()


def _one_line(text: str) -> str:
    """Escapes whatever could end a comment, steer a terminal or make a YAML reader refuse the file."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
