"""How a driver judges opaque configs, for those who ask before any device is allocated."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from kubedevice.drivers import fake
from kubedevice.drivers.loading import device_classes, load
from kubedevice.drivers.lookup import Classes, find_classes
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.drivers.nvidia.config import check_for_named_kinds
from kubedevice.drivers.options import options_for, unknown_option
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.state.config import parse_config
from kubedevice.sdk.state.grants import check_config_type

if TYPE_CHECKING:
    from kubedevice.sdk.api.controller import Controller

Configs = Sequence[Mapping[str, Any]]
Warn = Callable[[str], None]


class ConfigCheck(NamedTuple):
    """The code with which the driver of that name reads a request's configs."""

    driver: str
    run: Callable[[Configs], object]
    """It takes them in their order of precedence, and raises ConfigError."""
    classes: Collection[str] = ()
    """The DeviceClasses that `manifests` prints for it. They have no config."""


def load_config_checks(specs: Sequence[str], options: Mapping[str, str], warn: Warn) -> list[ConfigCheck]:
    """The checks of those drivers and their controllers. Each gets the options that it takes. Raises InputError."""
    found = {spec: find_classes(spec) for spec in specs}
    if problem := unknown_option([each for classes in found.values() for each in classes if each], options):
        raise InputError(f"{specs[0]} {problem}" if len(found) == 1 else f"each of the drivers {problem}")
    checks = []
    for spec, classes in found.items():
        taken = {key: value for each in classes if each for key, value in options_for(each, options).items()}
        parts, printed = _parts(spec, classes, taken, warn)
        own = [ConfigCheck(each.name, check, printed) for each in parts if (check := _check_of(each))]
        if not own:
            warn(f"{spec} has no config_type, so its configs are not checked")
        checks += own
    return checks


def _parts(
    spec: str, classes: Classes, options: Mapping[str, str], warn: Warn
) -> "tuple[list[Driver | Controller], Collection[str]]":
    """With their DeviceClasses. A constructor may set the name and `config_type`, or open hardware that is not here."""
    try:
        loaded = load(spec, options).parts
    except InputError as error:
        parts: list[Any] = [each for each in classes if each and isinstance(each.config_type, type)]
        is_named = all(isinstance(getattr(each, "name", None), str) for each in parts)
        if not (parts and is_named) or error.__cause__ is None:  # only what the driver's own code raises has a cause
            raise
        warn(f"{error}; so its configs are checked by the name and config_type of its class")
        return parts, [each.name for each in parts]
    return loaded, device_classes(spec, *loaded)


def _check_of(part: "Driver | Controller") -> Callable[[Configs], object] | None:
    if part.config_type is not None:
        check_config_type(part)
        return partial(_parse_all, part.config_type)
    if isinstance(part, fake.FakeGpus):
        return fake.sharing_settings
    return check_for_named_kinds if isinstance(part, NvidiaGpus) else None


def _parse_all(config_type: type, configs: Configs) -> None:
    for each in configs or [{}]:
        parse_config(each, config_type)
