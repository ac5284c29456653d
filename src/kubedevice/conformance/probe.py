"""Finds out whether a `--driver` has a Driver and a Controller. The user's file is imported in a process of its own."""

import os
import sys
from typing import NamedTuple

from kubedevice.drivers.lookup import BUILT_IN, find_classes, is_host_config
from kubedevice.sdk.api.driver import Driver
from kubedevice.system.processes import Child


class Parts(NamedTuple):
    """What a `--driver` has."""

    driver: bool = True
    controller: bool = False
    local_devices: bool = True
    """Whether the driver discovers any of its own, without which the device plugin API has nothing to offer."""


_BY_STATUS = {71: Parts(True, True, True), 72: Parts(True, True, False), 73: Parts(False, True, False)}
"""The answer is an exit status, since the file may print anything."""


def parts_of(spec: str, timeout: float) -> Parts:
    """A file that cannot be loaded counts as a driver, whose start then says why."""
    if spec in BUILT_IN or is_host_config(spec):
        return Parts()
    with open(os.devnull, "w") as nowhere:
        child = Child([sys.executable, "-P", "-m", __name__, spec], output=nowhere.fileno())
    try:
        ending = child.ending(timeout)
    finally:
        child.stop()
    return next((parts for status, parts in _BY_STATUS.items() if ending.endswith(f"status {status}")), Parts())


if __name__ == "__main__":
    driver, controller = find_classes(sys.argv[1])
    found = Parts(bool(driver), bool(controller), bool(driver and driver.discover is not Driver.discover))
    os._exit(next((status for status, parts in _BY_STATUS.items() if parts == found), 0))  # its threads may live on
