"""How long `kubedevice check` takes on each of our drivers. One that does not pass ends the run."""

import shutil
import tempfile
from pathlib import Path

from bench.measure import KUBEDEVICE, Table, once
from tests.support.nvidia_machine import Machine, build_library

BAR_SECONDS = 30
DRIVERS = (
    "fake",
    "fake --driver-option partitions=4",
    "examples/dice.py",
    "examples/lockers.py",
    "examples/nic.py",
    "examples/fpga.py",
    "examples/fabric.py",
    "examples/cpus.py",
    "examples/host-zero.yaml",
)


def main() -> None:
    table = Table()
    for driver in DRIVERS:
        seconds = once(KUBEDEVICE, "check", "--driver", *driver.split()).seconds
        table.row(f"check --driver {driver}", seconds, "s", BAR_SECONDS)
    if shutil.which("cc"):
        with tempfile.TemporaryDirectory() as directory:
            machine = Machine(Path(directory, "machine"), build_library(Path(directory)))
            environment = [f"{name}={value}" for name, value in machine.environment.items()]
            option = f"--driver-option=host-root={machine.root}"
            seconds = once("env", *environment, KUBEDEVICE, "check", "--driver", "nvidia", option).seconds
            table.row("check --driver nvidia, on a stand-in library", seconds, "s", BAR_SECONDS)
    else:
        print("check --driver nvidia is left out: its stand-in library needs a C compiler, cc")
    table.finish()


if __name__ == "__main__":
    main()
