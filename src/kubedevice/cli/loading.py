"""Reads what `-f` names."""

from collections.abc import Sequence

from kubedevice.cel import check_selector
from kubedevice.cli.terminal import warn
from kubedevice.model import names
from kubedevice.model.problems import InputError
from kubedevice.model.reading.files import read_files
from kubedevice.model.reading.manifests import read_manifests
from kubedevice.placement.scenario import Scenario, build_scenario


def load_scenario(files: Sequence[str], namespace: str, extra_nodes: Sequence[str] = ()) -> Scenario:
    if problem := names.dns_label(namespace):
        raise InputError(f"the namespace {namespace!r} {problem}")
    scenario = build_scenario(read_manifests(read_files(files), check_selector, namespace), extra_nodes)
    for warning in scenario.warnings:
        warn(warning)
    return scenario
