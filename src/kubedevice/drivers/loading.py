"""From what follows `--driver` to a driver, a controller, or both."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from kubedevice.drivers.completeness import has_own, incompleteness, near_misses
from kubedevice.drivers.lookup import (
    BUILT_IN,
    Classes,
    blamed,
    definition,
    find_classes,
    is_host_config,
    require_same_name,
)
from kubedevice.drivers.options import constructor_arguments, options_for, unknown_option
from kubedevice.model import names
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import source_files
from kubedevice.sdk.api.validation import entries, text

if TYPE_CHECKING:
    from kubedevice.sdk.api.controller import Controller

log = logging.getLogger(__name__)

P = TypeVar("P", bound="Driver | Controller")


class Loaded(NamedTuple):
    """A driver, a controller, or one of each with the same name."""

    driver: Driver | None
    controller: "Controller | None" = None

    @property
    def parts(self) -> "list[Driver | Controller]":
        return [each for each in (self.driver, self.controller) if each is not None]

    @property
    def name(self) -> str:
        return self.parts[0].name


def load(spec: str, options: Mapping[str, str]) -> Loaded:
    """Finds and constructs all that `spec` names. Each constructor gets the options it takes. Raises InputError."""
    classes = find_classes(spec)
    driver = construct_driver(spec, classes, options) if classes.driver else None
    controller = construct_controller(spec, classes, options) if classes.controller else None
    require_same_name(spec, driver, controller)
    return Loaded(driver, controller)


def load_controller(spec: str, options: Mapping[str, str]) -> "Controller":
    """Finds and constructs only the controller. Raises InputError."""
    return construct_controller(spec, find_classes(spec), options)


def construct_controller(spec: str, classes: Classes, options: Mapping[str, str]) -> "Controller":
    if not classes.controller:
        raise InputError(f"{spec} has a driver, but no subclass of kubedevice.Controller with the same name")
    return construct(spec, classes.controller, _share_of(classes.controller, spec, classes, options))


def construct_driver(spec: str, classes: Classes, options: Mapping[str, str]) -> Driver:
    """Beside a controller, a driver need not discover devices of its own. Raises InputError."""
    if not classes.driver:
        raise InputError(f"{spec} has a controller, but no driver for a node; `serve --controller` runs the controller")
    taken = _share_of(classes.driver, spec, classes, options)
    driver = construct(spec, classes.driver, taken, needs_discover=not classes.controller)
    for name in ("device_metadata", "skip_node_operations"):
        if not isinstance(getattr(driver, name), bool):  # it may be a member of the driver's own
            log.warning(
                "%s has a %s that is not True or False, so that option is off", _label(spec, type(driver)), name
            )
    return driver


def _share_of(cls: type, spec: str, classes: Classes, options: Mapping[str, str]) -> Mapping[str, str]:
    """The options for one of the classes. Raises InputError for one that neither of two takes."""
    if not (classes.driver and classes.controller):
        return options
    if problem := unknown_option((classes.driver, classes.controller), options):
        raise InputError(f"{spec} {problem}")
    return options_for(cls, options)


def construct(spec: str, cls: type[P], options: Mapping[str, str], needs_discover: bool = True) -> P:
    """Makes a driver or a controller from its class and options, and checks that it is complete. Raises InputError."""
    if is_host_config(spec):
        options = {**options, "config": spec}
    try:
        arguments = constructor_arguments(cls, options)
    except ValueError as error:
        raise InputError(f"{_label(spec, cls)} {error}") from None
    with blamed(spec, f"{cls.__name__}()", source_files(cls)):
        part = cls(**arguments)
        problem = incompleteness(part, needs_discover)
    if problem:
        raise InputError(f"{_label(spec, cls)} {problem}")
    for name, hook in near_misses(part):
        log.warning("%s has %s, which kubedevice does not use; did you mean %s?", _label(spec, cls), name, hook)
    return part


def device_classes(spec: str, *parts: "Driver | Controller") -> dict[str, str]:
    """Asks a driver, a controller or both for each DeviceClass's CEL selector. Raises InputError."""
    return _declared(spec, parts, "device_classes", "names to CEL")


def extended_resources(spec: str, *parts: "Driver | Controller") -> dict[str, str]:
    """Asks the same for the extended resource that each DeviceClass serves. Raises InputError."""
    served = _declared(spec, parts, "extended_resources", "classes to resources")
    try:
        for name, resource in served.items():
            if name not in (classes := device_classes(spec, *parts)):
                raise ValueError(f"device_classes() has no {name!r}{did_you_mean(name, classes)}")
            if not names.is_extended_resource(resource):
                raise ValueError(f"{resource!r} is not a name such as example.com/gpu")
            if list(served.values()).count(resource) > 1:
                raise ValueError(f"only one class can serve {resource}")
    except ValueError as error:
        label = _label(spec, type(next(each for each in parts if has_own(each, "extended_resources"))))
        raise InputError(f"{label}.extended_resources() must map classes to resources: {error}") from None
    return served


def _declared(spec: str, parts: "tuple[Driver | Controller, ...]", method: str, shape: str) -> dict[str, str]:
    """What the method returns, by class. The default counts only if neither part has written its own."""
    merged: dict[str, str] = {}
    for part in [each for each in parts if has_own(each, method)] or parts[:1]:
        with blamed(spec, f"{method}()", source_files(type(part))):
            given = getattr(part, method)()
        try:
            own = {name.lower(): text(value, f"[{name!r}]") for name, value in entries(given, "its result")}
        except ValueError as error:
            raise InputError(f"{_label(spec, type(part))}.{method}() must map {shape}: {error}") from None
        if name := next((each for each in own if merged.get(each, own[each]) != own[each]), ""):
            raise InputError(f"{spec}: the driver's and the controller's {method}() disagree on {name}; keep one")
        merged |= own
    return merged


def _label(spec: str, cls: type) -> str:
    if spec in BUILT_IN or is_host_config(spec):
        return f"the driver {spec}"
    return f"{definition(cls)}: {cls.__name__}"
