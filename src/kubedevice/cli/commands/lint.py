"""`kubedevice lint`."""

import click

from kubedevice.analysis.lint import lint_changed, lint_paths, parse_codes
from kubedevice.cli.command_options import LintOptions
from kubedevice.cli.render.lint import show_report
from kubedevice.model.releases import parse_release


def lint(options: LintOptions) -> int:
    paths = [*options.files, *options.paths]
    if not paths:
        raise click.UsageError("give manifests with -f FILE")
    ignore, release = parse_codes(options.ignore), parse_release(options.release)
    check = lint_changed if options.changed else lint_paths
    report = check(paths, options.namespace or "default", release, ignore, options.exclude)
    show_report(report, options.output)
    return int(bool(report.findings))
