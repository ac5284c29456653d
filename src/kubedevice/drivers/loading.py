"""From what follows `--driver` to a driver."""

import importlib
import inspect
import logging
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from kubedevice.drivers.files import import_driver_file
from kubedevice.drivers.options import constructor_arguments
from kubedevice.model import names
from kubedevice.model.phrases import nearest
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.sdk.api.driver import Driver, node_work, nri_methods, overrides
from kubedevice.sdk.api.errors import DriverError, place, short_path, source_files, summary
from kubedevice.sdk.api.validation import entries, text
from kubedevice.system.imports import make_importable

log = logging.getLogger(__name__)

BUILT_IN = {"fake": "kubedevice.drivers.fake:FakeGpus", "nvidia": "kubedevice.drivers.nvidia:NvidiaGpus"}
_OURS = [name for name in vars(Driver) if not name.startswith("_")]


def is_host_config(spec: str) -> bool:
    return spec.lower().endswith((".yaml", ".yml", ".json"))


def load_driver(spec: str, options: Mapping[str, str]) -> Driver:
    """Finds and constructs a driver.

    `spec` is a built-in's name, `file.yaml`, `file.py`, `file.py:Class` or `module:Class`. Raises InputError.
    """
    return construct(spec, find_class(spec), options)


def construct(spec: str, driver_class: type[Driver], options: Mapping[str, str]) -> Driver:
    """Makes a driver from its class and options, and checks that it is complete. Raises InputError."""
    if is_host_config(spec):
        options = {**options, "config": spec}
    try:
        arguments = constructor_arguments(driver_class, options)
    except ValueError as error:
        raise InputError(f"{_label(spec, driver_class)} {error}") from None
    with _blamed(spec, f"{driver_class.__name__}()", source_files(driver_class)):
        driver = driver_class(**arguments)
        problem = _incompleteness(driver)
    if problem:
        raise InputError(f"{_label(spec, driver_class)} {problem}")
    for name in ("device_metadata", "skip_node_operations"):
        if not isinstance(getattr(driver, name), bool):  # it may be a member of the driver's own
            log.warning(
                "%s has a %s that is not True or False, so that option is off", _label(spec, driver_class), name
            )
    for name, hook in _near_misses(driver):
        log.warning(
            "%s has %s, which kubedevice does not use; did you mean %s?", _label(spec, driver_class), name, hook
        )
    return driver


def device_classes(spec: str, driver: Driver) -> dict[str, str]:
    """Asks a driver for each DeviceClass's CEL selector. Raises InputError."""
    with _blamed(spec, "device_classes()", source_files(type(driver))):
        classes = driver.device_classes()
    try:
        return {name.lower(): text(selector, f"[{name!r}]") for name, selector in entries(classes, "its result")}
    except ValueError as error:
        raise InputError(f"{_label(spec, type(driver))}.device_classes() must map names to CEL: {error}") from None


def extended_resources(spec: str, driver: Driver) -> dict[str, str]:
    """Asks a driver for the extended resource that each DeviceClass serves. Raises InputError."""
    with _blamed(spec, "extended_resources()", source_files(type(driver))):
        given = driver.extended_resources()
    try:
        served = {name.lower(): text(resource, f"[{name!r}]") for name, resource in entries(given, "its result")}
        for name, resource in served.items():
            if name not in (classes := device_classes(spec, driver)):
                raise ValueError(f"device_classes() has no {name!r}{did_you_mean(name, classes)}")
            if not names.is_extended_resource(resource):
                raise ValueError(f"{resource!r} is not a name such as example.com/gpu")
            if list(served.values()).count(resource) > 1:
                raise ValueError(f"only one class can serve {resource}")
    except ValueError as error:
        label = _label(spec, type(driver))
        raise InputError(f"{label}.extended_resources() must map classes to resources: {error}") from None
    return served


def find_class(spec: str) -> type[Driver]:
    """Imports the class that `spec` names. Raises InputError."""
    if is_host_config(spec):
        from kubedevice.drivers.host import HostDevices

        return HostDevices
    target = BUILT_IN.get(spec, spec)
    source, _, class_name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if source.endswith(".py"):
        module = _import_file(source)
    elif class_name and all(part.isidentifier() for part in source.split(".")):
        if spec not in BUILT_IN:
            make_importable(Path.cwd())
        module = _import_module(source)
    else:
        raise InputError(
            f"{spec!r} is not a driver: expected {', '.join(BUILT_IN)}, a .yaml or .py file, or module:Class"
            + did_you_mean(spec, BUILT_IN)
        )
    return _named_class(module, source, class_name) if class_name else _only_class(module, source)


def _import_file(source: str) -> ModuleType:
    path = Path(source).absolute()
    if not path.is_file():
        raise InputError(f"{source}: no such driver file")
    with _blamed(source, "importing the driver", {str(path)}):
        return import_driver_file(path)


def _import_module(name: str) -> ModuleType:
    with _blamed(name, "importing the driver"):
        return importlib.import_module(name)


@contextmanager
def _blamed(source: str, action: str, own_files: Collection[str] = ()) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DriverError as error:
        raise InputError(f"{source}: {error}") from error
    except (Exception, SystemExit) as error:
        log.debug("%s failed", action, exc_info=error)
        if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
            where = f"{short_path(str(error.filename))}:{error.lineno}"
            raise InputError(f"{where}: {type(error).__name__}: {error.msg}") from error
        raise InputError(f"{place(error, own_files) or source}: {action} raised {summary(error)}") from error


def _is_driver_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Driver) and value is not Driver


def _named_class(module: ModuleType, source: str, name: str) -> type[Driver]:
    classes: dict[str, type[Driver]] = {key: each for key, each in vars(module).items() if _is_driver_class(each)}
    if name not in classes:
        raise InputError(f"{source} has no subclass of kubedevice.Driver named {name}{did_you_mean(name, classes)}")
    return classes[name]


def _only_class(module: ModuleType, source: str) -> type[Driver]:
    """Classes defined in the file come before imported ones, and a base without a `name` does not count."""
    found: list[type[Driver]] = list(dict.fromkeys(filter(_is_driver_class, vars(module).values())))
    found = [each for each in found if each.__module__ == module.__name__] or found
    bases = {base for each in found for base in each.__mro__[1:] if not hasattr(base, "name")}
    found = [each for each in found if each not in bases]
    if not found:
        raise InputError(f"{source} defines no subclass of kubedevice.Driver")
    if len(found) > 1:
        choices = ", ".join(f"{each.__name__} ({_definition(each)})" for each in found)
        raise InputError(f"{source} defines several drivers: {choices}. Choose one, as in {source}:{found[0].__name__}")
    return found[0]


def _incompleteness(driver: Driver) -> str:
    name = getattr(driver, "name", None)
    if not isinstance(name, str):
        return 'needs a name, such as: name = "gpu.example.com"'
    if problem := names.driver_name(name):
        return f"has the name {name!r}, which {problem}"
    for setting, least in (("health_interval", "above 0"), ("health_hold_down", "from 0 up")):
        value = getattr(driver, setting)
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or value < 0 or (value == 0 and setting == "health_interval"):
            return f"has the {setting} {value!r}, which must be a number of seconds {least}"
    for hook in _OURS:
        if callable(getattr(Driver, hook)) and not callable(value := getattr(driver, hook)):
            return f"has a {type(value).__name__} named {hook}, which hides the method {hook}(); rename it"
    typos = {hook: f"; is {name} a typo?" for name, hook in _near_misses(driver)}
    if not overrides(driver, "discover"):
        return f"needs a discover() method{typos.get('discover', '')}"
    if not isinstance(driver.partition_type_attribute, str):
        return (
            f"has the partition_type_attribute {driver.partition_type_attribute!r}, which must be an attribute's name"
        )
    if driver.skip_node_operations is True:
        work = " and ".join(node_work(driver))
        return work and f"sets skip_node_operations, but needs the kubelet's calls for {work}"
    if not (overrides(driver, "prepare") or overrides(driver, "prepare_claim") or nri_methods(driver)):
        return f"needs a prepare() or prepare_claim() method{typos.get('prepare') or typos.get('prepare_claim', '')}"
    return ""


def _near_misses(driver: Driver) -> Iterator[tuple[str, str]]:
    """Each of the class's own names that is almost that of a hook or setting which it leaves as it is."""
    for name in dir(type(driver)):
        if not name.startswith("_") and name not in _OURS:
            close = nearest(name, _OURS, likeness=0.85)
            if close and not overrides(driver, close) and _is_method(driver, name) == _is_method(Driver, close):
                yield name, close


def _is_method(owner: object, name: str) -> bool:
    return inspect.isroutine(inspect.getattr_static(owner, name))


def _label(spec: str, driver_class: type) -> str:
    if spec in BUILT_IN or is_host_config(spec):
        return f"the driver {spec}"
    return f"{_definition(driver_class)}: {driver_class.__name__}"


def _definition(driver_class: type) -> str:
    with suppress(OSError, TypeError):  # made by code that has no source
        return f"{short_path(inspect.getfile(driver_class))}:{inspect.getsourcelines(driver_class)[1]}"
    return driver_class.__module__
