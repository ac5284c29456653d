"""`kubedevice lint`."""

import click

from kubedevice.analysis import lint as linting
from kubedevice.cli.command_options import LintOptions
from kubedevice.cli.render import show, warn
from kubedevice.cli.render.formats import show_document
from kubedevice.manifests.files import read_files
from kubedevice.model.phrases import counted
from kubedevice.model.releases import parse_release
from kubedevice.system.text import printable


def lint(options: LintOptions) -> int:
    if not options.files:
        raise click.UsageError("give manifests with -f FILE")
    findings, warnings = linting.lint(
        read_files(options.files), options.namespace or "default", parse_release(options.release)
    )
    for each in warnings:
        warn(f"{each.file}:{each.line}: {each.message}")
    if options.output == "text":
        lines = [printable(f"{each.file}:{each.line}: {each.message}") for each in findings]
        show(*lines, counted(len(findings), "finding") if findings else "no findings")
    else:
        show_document({"findings": [each._asdict() for each in findings]}, options.output)
    return int(bool(findings))
