"""`kubedevice check`."""

import sys
from collections.abc import Sequence

import click

from kubedevice.analysis.inputs import gather
from kubedevice.analysis.release import newer_release_note
from kubedevice.cli.command_options import CheckOptions
from kubedevice.cli.drivers import Launcher
from kubedevice.cli.render import show, table, warn
from kubedevice.cli.render.formats import show_document
from kubedevice.cli.signals import run_until_interrupted
from kubedevice.cluster.runners.command import split_command
from kubedevice.conformance import suite
from kubedevice.conformance.claims import UserObjects, device_class
from kubedevice.conformance.disk import enter_private_node
from kubedevice.conformance.fake_kubelet import Timeouts
from kubedevice.conformance.harness import Api, DriverUnderTest
from kubedevice.conformance.probe import Parts, parts_of
from kubedevice.conformance.rule import Result, Rule
from kubedevice.conformance.rules import RULES
from kubedevice.drivers.loading import device_classes, load
from kubedevice.drivers.options import parse_options
from kubedevice.manifests.selection import read_inputs
from kubedevice.model.configuration import DEFAULT, Configuration, configuration_of
from kubedevice.model.problems import InputError
from kubedevice.model.releases import DEFAULT_RELEASE, parse_release

_COLOURS = {"pass": "green", "fail": "red", "warn": "yellow", "skip": None}
_APIS = {"dra": (Api.DRA,), "device-plugin": (Api.DEVICE_PLUGIN,), "both": tuple(Api)}


def check(options: CheckOptions) -> int:
    if options.list_rules:
        return _list_rules(options.output)
    if (options.spec is None) == (options.command is None):
        raise click.UsageError("give either --driver or --driver-command")
    if options.driver_options and options.spec is None:
        raise click.UsageError("--driver-option needs --driver")
    if options.standard_paths:
        enter_private_node()
    chosen = (suite.rule_names("--only", options.only) or RULES.keys()) - suite.rule_names("--skip", options.skip)
    expected = suite.rule_names("--expect-fail", options.expect_fail)
    if not chosen:
        raise click.UsageError("--skip leaves no rule to judge")
    configuration = _configuration(options)
    launcher = click.get_current_context().with_resource(Launcher())
    launcher.configure_kubelet(options.kubelet_config, str(configuration.release))
    parts = Parts() if options.spec is None else parts_of(options.spec, options.timeout)
    tested = DriverUnderTest(
        _command(options, parts) if parts.driver else [],
        options.spec is not None,
        options.standard_paths,
        _objects(options),
        configuration,
        _APIS[options.api],
        _serve(options, "--controller", "--instance=check") if parts.controller else [],
    )
    timeouts = Timeouts(step=options.timeout, start=options.timeout)
    if options.junit:
        options.junit.write_bytes(b"")  # better to fail now, and an interrupted run leaves no old report
    try:
        results = run_until_interrupted(
            suite.check(tested, timeouts, chosen, expected, _show_progress, launcher.gates_off)
        )
    finally:
        _show_progress(None)
    if options.junit:
        options.junit.write_bytes(suite.junit(results))
    if options.output == "text":
        _show_results(results)
    else:
        show_document(suite.document(results), options.output)
    return 0 if suite.is_success(results) else 1


def _configuration(options: CheckOptions) -> Configuration:
    if not options.release and not options.gates:
        return DEFAULT
    release = parse_release(options.release) if options.release else DEFAULT_RELEASE
    if not release.can_be_checked:
        raise InputError(f"check cannot be Kubernetes {release}; use a release from {DEFAULT_RELEASE} on")
    warn(*newer_release_note(release))
    return configuration_of(release, ",".join(options.gates))


def _command(options: CheckOptions, parts: Parts) -> list[str]:
    if options.command is not None:
        return split_command(options.command)
    places = "--cdi-dir={cdi}", "--plugin-directory={device_plugins}", "--nri-socket={nri}"
    api = "dra" if options.api == "both" and not parts.local_devices else options.api
    return _serve(options, f"--api={api}", *places)


def _serve(options: CheckOptions, *flags: str) -> list[str]:
    given = f"--driver={options.spec}", *(f"--driver-option={each}" for each in options.driver_options)
    return [sys.executable, "-P", "-m", "kubedevice", "serve", *given, *flags]


def _objects(options: CheckOptions) -> UserObjects:

    files, spec = options.files, options.spec
    if not files:
        return UserObjects()
    objects = [
        each.object
        for each in gather(read_inputs(files, click.get_current_context().command_path), None, None).written()
    ]
    if UserObjects.among(objects) == UserObjects.among([]):
        raise InputError("the input has no claim, claim template, device class or slice")
    own = {} if spec is None else device_classes(spec, *load(spec, parse_options(options.driver_options)).parts)
    return UserObjects.among([*(device_class(*each) for each in own.items()), *objects])


def _show_progress(rule: Rule | None) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{f'checking {rule.name}' if rule else ''}", err=True, nl=False)


def _show_results(results: Sequence[Result]) -> None:

    width = max(len(each.rule.name) for each in results)
    for each in results:
        first, *rest = suite.message(each).split("\n")
        show(f"{click.style(each.outcome, fg=_COLOURS[each.outcome])}  {each.rule.name:{width}}  {first}")
        for line in rest:
            show(f"      {line}")
    show(f"\n{suite.tally(results)}")


def _list_rules(output: str) -> int:
    if output == "text":
        show(*table([(each.name, each.requirement + " (advice)" * each.is_advice) for each in RULES.values()]))
    else:
        rules = [{"name": it.name, "requirement": it.requirement, "advice": it.is_advice} for it in RULES.values()]
        show_document({"rules": rules}, output)
    return 0
