"""`kubedevice lint`."""

from dataclasses import replace

import click

from kubedevice.analysis.answers import ReleaseUsed
from kubedevice.analysis.lint import lint_changed, lint_paths, parse_codes
from kubedevice.analysis.release import newer_release_note
from kubedevice.cli.command_options import LintOptions
from kubedevice.cli.render import warn
from kubedevice.cli.render.lint import show_report
from kubedevice.model.configuration import ReleaseSource, configuration_of
from kubedevice.model.releases import DEFAULT_RELEASE, parse_release


def lint(options: LintOptions) -> int:
    paths = [*options.files, *options.paths]
    if not paths:
        raise click.UsageError("give manifests with -f FILE")
    ignore = parse_codes(options.ignore)
    release = DEFAULT_RELEASE if options.release is None else parse_release(options.release)
    configuration = configuration_of(release, ",".join(options.gates), assumed=())
    if options.release is None:
        configuration = replace(configuration, source=ReleaseSource.DEFAULT)
    warn(*newer_release_note(release))
    check = lint_changed if options.changed else lint_paths
    report = check(paths, options.namespace or "default", configuration, ignore, options.exclude)
    show_report(report, ReleaseUsed.of(configuration), options.output)
    return int(bool(report.findings))
