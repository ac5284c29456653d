"""What a user's driver or controller lacks, and which of its names look like typos."""

import inspect
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kubedevice.model import names
from kubedevice.model.phrases import nearest
from kubedevice.sdk.api.driver import Driver, node_work, nri_methods

if TYPE_CHECKING:
    from kubedevice.sdk.api.controller import Controller


def incompleteness(part: "Driver | Controller", needs_discover: bool = True) -> str:
    """Why it cannot be served, to follow its class's name. Empty if it can."""
    name = getattr(part, "name", None)
    if not isinstance(name, str):
        return 'needs a name, such as: name = "gpu.example.com"'
    if problem := names.driver_name(name):
        return f"has the name {name!r}, which {problem}"
    for hook, ours in _members(part).items():
        if callable(ours) and not callable(value := getattr(part, hook)):
            return f"has a {type(value).__name__} named {hook}, which hides the method {hook}(); rename it"
    typos = {hook: f"; is {name} a typo?" for name, hook in near_misses(part)}
    if needs_discover and not has_own(part, "discover"):
        return f"needs a discover() method{typos.get('discover', '')}"
    if not isinstance(part.partition_type_attribute, str):
        return f"has the partition_type_attribute {part.partition_type_attribute!r}, which must be an attribute's name"
    if isinstance(part, Driver):
        return _of_driver(part, typos)
    if has_own(part, "bind") and "unbind" in typos:  # or every device would stay attached
        return f"has bind() but no unbind(){typos['unbind']}"
    return ""


def _of_driver(driver: Driver, typos: dict[str, str]) -> str:
    for setting, least in (("health_interval", "above 0"), ("health_hold_down", "from 0 up")):
        value = getattr(driver, setting)
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or value < 0 or (value == 0 and setting == "health_interval"):
            return f"has the {setting} {value!r}, which must be a number of seconds {least}"
    if driver.skip_node_operations is True:
        work = " and ".join(node_work(driver))
        return work and f"sets skip_node_operations, but needs the kubelet's calls for {work}"
    if not (has_own(driver, "prepare") or has_own(driver, "prepare_claim") or nri_methods(driver)):
        return f"needs a prepare() or prepare_claim() method{typos.get('prepare') or typos.get('prepare_claim', '')}"
    return ""


def has_own(part: "Driver | Controller", member: str) -> bool:
    """Whether it has its own version of a method or setting."""
    return member in vars(part) or getattr(type(part), member) is not _members(part)[member]


def near_misses(part: "Driver | Controller") -> Iterator[tuple[str, str]]:
    """Each of the class's own names that is almost that of a hook or setting which it leaves as it is."""
    ours = _members(part)
    for name in dir(type(part)):
        if not name.startswith("_") and name not in ours:
            close = nearest(name, ours, likeness=0.85)
            is_method = inspect.isroutine(inspect.getattr_static(part, name))
            if close and not has_own(part, close) and is_method == inspect.isroutine(ours[close]):
                yield name, close


def _members(part: "Driver | Controller") -> dict[str, object]:
    """The public hooks and settings of its base class."""
    base: type = Driver
    if not isinstance(part, Driver):
        from kubedevice.sdk.api.controller import Controller

        base = Controller
    return {name: value for name, value in vars(base).items() if not name.startswith("_")}
