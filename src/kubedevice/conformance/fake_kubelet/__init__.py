"""The kubelet's side of DRA and of the device plugin API, for testing a driver.

It differs from `kubedevice.kubelet` on purpose: it is lenient, and keeps what it saw for the rules to judge.
"""

from dataclasses import dataclass

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Timeouts:
    """How long the suite waits for the driver, in seconds."""

    step: float = 45
    """For any one step of the driver, as a kubelet has for a prepare."""
    health: float = 30
    """After which a kubelet takes an unmentioned device's health as unknown."""
    quiet: float = 1
    """How long to watch before concluding that something does not happen."""
    start: float = 45
    """For the driver to start and register."""

    @property
    def brief(self) -> float:
        """For what should happen at once."""
        return min(self.step, 10)
