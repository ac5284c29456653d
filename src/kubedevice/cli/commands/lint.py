"""`kubedevice lint`."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from kubedevice.analysis.answers import ReleaseUsed
from kubedevice.analysis.lint import lint_changed, lint_paths, parse_codes
from kubedevice.analysis.release import newer_release_note
from kubedevice.cli.command_options import LintOptions
from kubedevice.cli.render import log_as_warnings, warn
from kubedevice.cli.render.lint import show_report
from kubedevice.model.configuration import ReleaseSource, configuration_of
from kubedevice.model.releases import DEFAULT_RELEASE, parse_release

if TYPE_CHECKING:
    from kubedevice.drivers.configs import ConfigCheck


def lint(options: LintOptions) -> int:
    paths = [*options.files, *options.paths]
    if not paths:
        raise click.UsageError("give manifests with -f FILE")
    if options.driver_options and not options.specs:
        raise click.UsageError("--driver-option needs a --driver")
    ignore = parse_codes(options.ignore)
    release = DEFAULT_RELEASE if options.release is None else parse_release(options.release)
    configuration = configuration_of(release, ",".join(options.gates), assumed=())
    if options.release is None:
        configuration = replace(configuration, source=ReleaseSource.DEFAULT)
    warn(*newer_release_note(release))
    check = lint_changed if options.changed else lint_paths
    with redirect_stdout(sys.stderr):  # what a driver prints must not get into the report
        drivers = _config_checks(options) if options.specs else []
        report = check(paths, options.namespace or "default", configuration, ignore, options.exclude, drivers)
    show_report(report, ReleaseUsed.of(configuration), options.output)
    return int(bool(report.findings))


def _config_checks(options: LintOptions) -> list["ConfigCheck"]:
    from kubedevice.drivers.configs import load_config_checks
    from kubedevice.drivers.options import parse_options

    log_as_warnings()
    return load_config_checks(options.specs, parse_options(options.driver_options), warn)
