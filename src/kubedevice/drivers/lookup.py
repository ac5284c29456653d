"""From what follows `--driver` to the classes that it names: a Driver, a Controller, or one of each."""

import importlib
import inspect
import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from kubedevice.drivers.files import import_driver_file
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import DriverError, place, short_path, summary
from kubedevice.system.imports import make_importable

if TYPE_CHECKING:
    from kubedevice.sdk.api.controller import Controller

log = logging.getLogger(__name__)

BUILT_IN = {"fake": "kubedevice.drivers.fake:FakeGpus", "nvidia": "kubedevice.drivers.nvidia:NvidiaGpus"}


class Classes(NamedTuple):
    """What a `--driver` names. At least one is there."""

    driver: type[Driver] | None
    controller: "type[Controller] | None" = None


def is_host_config(spec: str) -> bool:
    return spec.lower().endswith((".yaml", ".yml", ".json"))


def find_classes(spec: str) -> Classes:
    """Imports a built-in's name, `file.yaml`, `file.py`, `file.py:Class` or `module:Class`. Raises InputError."""
    if is_host_config(spec):
        from kubedevice.drivers.host import HostDevices

        return Classes(HostDevices)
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
    named = _named_class(module, source, class_name) if class_name else None
    found = Classes(*(_chosen(module, source, base, named) for base in _bases()))
    if not any(found):
        raise InputError(f"{source} defines no subclass of kubedevice.Driver or kubedevice.Controller")
    if all(found):
        require_same_name(source, found.driver, found.controller)
    return found


def require_same_name(source: str, driver: object, controller: object) -> None:
    """Takes classes or instances. A class may leave its name to its constructor. Raises InputError."""
    if not _may_belong_together(driver, controller):
        one, other = (getattr(each, "name", "") for each in (driver, controller))
        raise InputError(
            f"{source}: the driver is named {one!r} and the controller {other!r}; "
            "give both the same name, by which the kubelet finds the driver for the controller's devices"
        )


def definition(cls: type) -> str:
    """Where the class is written, as `file:line`."""
    with suppress(OSError, TypeError):  # made by code that has no source
        return f"{short_path(inspect.getfile(cls))}:{inspect.getsourcelines(cls)[1]}"
    return cls.__module__


def _import_file(source: str) -> ModuleType:
    path = Path(source).absolute()
    if not path.is_file():
        raise InputError(f"{source}: no such driver file")
    with blamed(source, "importing the driver", {str(path)}):
        return import_driver_file(path)


def _import_module(name: str) -> ModuleType:
    with blamed(name, "importing the driver"):
        return importlib.import_module(name)


@contextmanager
def blamed(source: str, action: str, own_files: Collection[str] = ()) -> Iterator[None]:
    """Turns what the user's code raises in the block into an InputError that says where."""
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


def _bases() -> list[type]:
    """Only a program that has imported Controller can have extended it, and no other is to load it."""
    module = sys.modules.get("kubedevice.sdk.api.controller")
    return [Driver, module.Controller] if module else [Driver]


def _subclasses(module: ModuleType, *bases: type) -> dict[str, type]:
    classes = ((name, each) for name, each in vars(module).items() if isinstance(each, type))
    return {name: each for name, each in classes if issubclass(each, bases) and each not in bases}


def _named_class(module: ModuleType, source: str, name: str) -> type:
    if name not in (classes := _subclasses(module, *_bases())):
        raise InputError(
            f"{source} has no subclass of kubedevice.Driver or kubedevice.Controller named {name}"
            + did_you_mean(name, classes)
        )
    return classes[name]


def _chosen(module: ModuleType, source: str, base: type, named: type | None) -> Any:
    """The module's one subclass of `base` that is `named` or goes with it, or None.

    Classes defined in the file come before imported ones, and a base without a `name` does not count.
    """
    if named and issubclass(named, base):
        return named
    found = list(dict.fromkeys(_subclasses(module, base).values()))
    nameless = {parent for each in found for parent in each.__mro__[1:] if not hasattr(parent, "name")}
    found = [each for each in found if each not in nameless and _may_belong_together(each, named)]
    found = [each for each in found if each.__module__ == module.__name__] or found
    if len(found) > 1:
        choices = ", ".join(f"{each.__name__} ({definition(each)})" for each in found)
        kind = base.__name__.lower()
        raise InputError(f"{source} defines several {kind}s: {choices}. Choose one, as in {source}:{found[0].__name__}")
    return found[0] if found else None


def _may_belong_together(*parts: object) -> bool:
    return len({name for each in parts if isinstance(name := getattr(each, "name", None), str)}) < 2
