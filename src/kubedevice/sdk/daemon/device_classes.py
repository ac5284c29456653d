"""Tells which devices are in a driver's own DeviceClasses, for its metrics.

The daemon has no CEL, so this reads only what nearly every class has: comparisons with `==`, joined by `&&`.
"""

import logging
import re
from collections.abc import Iterable

from kubedevice.model.slices import Attribute, SliceDevice
from kubedevice.sdk.api.driver import Driver

log = logging.getLogger(__name__)

_STRING = r"""(?:"[^"\\\n]*"|'[^'\\\n]*')"""
_COMPARISON = (
    rf"\s*device\.(?:driver|attributes\[({_STRING})\](?:\.([A-Za-z_]\w*)|\[({_STRING})\]))"
    rf"\s*==\s*({_STRING}|-?[0-9]+|true|false)\s*"
)


def members_by_class(driver: Driver, devices: Iterable[SliceDevice]) -> dict[str, list[str]]:
    """The names of each class's devices. A class with any other selector is left out."""
    devices = list(devices)
    try:
        selectors = dict(driver.device_classes())
    except Exception:  # it may read a file that only the machine which prints the manifests has
        log.debug("device_classes() failed", exc_info=True)
        return {}
    return {
        name: _selected(selector, driver.name, devices)
        for name, selector in selectors.items()
        if re.fullmatch(f"{_COMPARISON}(?:&&{_COMPARISON})*", selector)
    }


def _selected(selector: str, driver: str, devices: list[SliceDevice]) -> list[str]:
    for domain, field, key, literal in re.findall(_COMPARISON, selector):
        wanted = _attribute(literal)
        if not domain:
            devices = devices if wanted.string == driver else []
            continue
        domain, name = domain[1:-1], field or key[1:-1]
        spellings = [f"{domain}/{name}", *([name] if domain == driver and "/" not in name else [])]
        devices = [each for each in devices if wanted in map(each.attributes.get, spellings)]
    return [each.name for each in devices]


def _attribute(literal: str) -> Attribute:
    if literal in ("true", "false"):
        return Attribute(bool_value=literal == "true")
    return Attribute(string=literal[1:-1]) if literal[0] in "'\"" else Attribute(int_value=int(literal))
