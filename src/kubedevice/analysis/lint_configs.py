"""`lint --driver`: holds each opaque config to the code with which its driver will read it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from kubedevice.analysis.definitions import devices_of
from kubedevice.cel import CompileError, compile_selector
from kubedevice.drivers.configs import ConfigCheck
from kubedevice.manifests.codes import Code
from kubedevice.manifests.findings import Finding
from kubedevice.manifests.loader import Manifest
from kubedevice.manifests.pod_templates import has_placeholder
from kubedevice.manifests.slips import slips
from kubedevice.model.claims import MAX_RESULTS, ResourceClaim, names_request
from kubedevice.model.meta import Object
from kubedevice.model.problems import ErrorType, FieldPath, Problem, invalid, quoted
from kubedevice.model.slices import DeviceClass
from kubedevice.model.validation.rules import payload
from kubedevice.sdk.state.config import ConfigError, camel, item_at

_MOST_CONFIGS = 32 + 64
"""In a claim's spec and its allocation."""


class Config(NamedTuple):
    """Opaque parameters in a manifest."""

    path: FieldPath
    driver: str
    parameters: Any
    requests: tuple[str, ...] = ()
    """Those that it is for, or none for all."""


def configs_of(obj: Object) -> Iterator[Config]:
    """The configs that are written in an object, each before those that override it."""
    if isinstance(obj, DeviceClass):
        for index, own in enumerate(obj.spec.config):
            yield Config(("spec", "config", index, "opaque", "parameters"), own.opaque.driver, own.opaque.parameters)
    if isinstance(obj, ResourceClaim) and obj.status.allocation:
        # The claim keeps these copies, whatever becomes of the class.
        for index, copy in enumerate(obj.status.allocation.devices.config):
            if copy.source == "FromClass":
                path = ("status", "allocation", "devices", "config", index, "opaque", "parameters")
                yield Config(path, copy.opaque.driver, copy.opaque.parameters, copy.requests)
    if found := devices_of(obj):
        for index, each in enumerate(found[1].config):
            here = (*found[0], "config", index, "opaque", "parameters")
            yield Config(here, each.opaque.driver, each.opaque.parameters, each.requests)


def config_findings(manifest: Manifest, configs: Sequence[Config], checks: Sequence[ConfigCheck]) -> list[Finding]:
    """The first mistake in each config, which is all that the driver would tell."""
    # No other reaches a driver.
    configs = [x for x in configs if isinstance(x.parameters, dict) and not any(payload(x.path, x.parameters))]
    del configs[_MOST_CONFIGS:]
    found = list(_misspelled_drivers(manifest, configs, {each.driver for each in checks}))
    errors: dict[FieldPath, tuple[Config, ConfigError]] = {}
    for check in checks:
        for config, error in _mistakes([x for x in configs if x.driver == check.driver], check, manifest.object):
            errors.setdefault(config.path, (config, error))
    return found + [_finding(manifest, *each) for each in errors.values()]


def missing_configs(everything: Sequence[Manifest], check: ConfigCheck) -> Iterator[Finding]:
    """The requests that get no config from their claim or class, if the driver cannot do without one."""
    try:
        check.run([])
        return
    except ConfigError as error:
        text = f"{check.driver} would refuse it, since neither it nor its DeviceClass has a config: {error}"
    classes = [each.object for each in everything if isinstance(each.object, DeviceClass)]
    bare = {*check.classes, *(each.name for each in classes if _selects_only(each, check.driver))}
    bare -= {each.name for each in classes if any(x.driver == check.driver for x in configs_of(each))}
    for manifest in everything:
        if found := devices_of(manifest.object):
            configs = [each for each in configs_of(manifest.object) if each.driver == check.driver][:_MOST_CONFIGS]
            for index, request in enumerate(found[1].requests[:MAX_RESULTS]):
                names = (name for name, spec in request.alternatives() if spec.device_class_name in bare)
                if any(not any(names_request(each.requests, name) for each in configs) for name in names):
                    problem = Problem((*found[0], "requests", index), ErrorType.INVALID, text)
                    yield manifest.finding(problem, code=Code.CONFIG)


def _selects_only(device_class: DeviceClass, driver: str) -> bool:
    try:
        parts = [part for each in device_class.spec.selectors for part in compile_selector(each.cel.expression).parts]
    except CompileError:  # which has its own finding
        return False
    return any(re.fullmatch(rf"\s*device\.driver\s*==\s*(['\"]){re.escape(driver)}\1\s*", x.expression) for x in parts)


def _mistakes(configs: list[Config], check: ConfigCheck, obj: Object) -> Iterator[tuple[Config, ConfigError]]:
    """A built-in driver minds some mistakes only in the config that counts, so a later one may make up for them."""

    def error_in(chain: Sequence[Config]) -> ConfigError | None:
        try:
            check.run([each.parameters for each in chain])
        except ConfigError as error:
            return error
        return None

    alone = {each.path: error_in([each]) for each in configs}
    claim = devices_of(obj)
    requests = [name for each in (claim[1].requests[:MAX_RESULTS] if claim else ()) for name, _ in each.alternatives()]
    for config in configs:
        if error := alone[config.path]:
            together = [each for each in configs if each is config or not alone[each.path]]
            names = [each for each in requests if names_request(config.requests, each)] or config.requests or [""]
            if any(error_in([each for each in together if names_request(each.requests, name)]) for name in names):
                yield config, error


def _finding(manifest: Manifest, config: Config, error: ConfigError) -> Finding:
    path = (*error.path, *(error.below or _named_key(error.problem, reduce(item_at, error.path, config.parameters))))
    code, text = Code.CONFIG, f"{config.driver} would refuse it: {error.problem}"
    if manifest.origin.file.found_in and has_placeholder(reduce(item_at, path, config.parameters)):
        code, text = Code.UNRENDERED, "this looks like a placeholder, and was not checked; render the file first"
    return manifest.finding(Problem((*config.path, *path), ErrorType.INVALID, text), code=code)


def _named_key(problem: str, value: object) -> FieldPath:
    """An exception from `__post_init__` has no path, but its message usually names the field."""
    if not isinstance(value, Mapping) or problem.startswith(("Expected `", "Object missing")):  # msgspec's own
        return ()
    words = set(map(camel, re.findall(r"\w+", problem)))
    named = [key for key in value if camel(key) in words]
    return tuple(named) if len(named) == 1 else ()


def _misspelled_drivers(manifest: Manifest, configs: Sequence[Config], drivers: set[str]) -> Iterator[Finding]:
    """No driver would ever see such a config. It is only a warning, since the name may be another driver's."""
    for config in (each for each in configs if each.driver not in drivers and "opaque" in each.path):
        for meant in sorted(each for each in drivers if set(slips(each)) & set(slips(config.driver))):
            problem = invalid((*config.path[:-1], "driver"), config.driver, f"did you mean {quoted(meant)}?")
            yield manifest.finding(problem, is_error=False, code=Code.CONFIG)
