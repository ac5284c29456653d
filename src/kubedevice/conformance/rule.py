"""What a rule is, and the ways in which one ends."""

import enum
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from kubedevice.conformance.harness import Harness

Outcome = Literal["pass", "fail", "warn", "skip"]
Judge = Callable[["Harness"], Awaitable[str | None]]
"""Passes by returning, perhaps with a remark."""


class Broken(Exception):
    """The driver breaks the rule."""


class Advice(Exception):
    """The driver keeps what a node enforces of the rule, but not the rest."""


class Skip(Exception):
    """The rule cannot be judged for this driver."""


class Blocked(Exception):
    """Something that many rules need does not work. Only the rule named `culprit` fails for it."""

    def __init__(self, culprit: str, message: str) -> None:
        super().__init__(message)
        self.culprit = culprit


class Api(enum.Enum):
    DRA = "DRA"
    DEVICE_PLUGIN = "the device plugin API"


class Stage(enum.IntEnum):
    """The order in which rules run."""

    CALM = enum.auto()
    """The driver's first process lives on, while its health stream is being timed."""
    HEALTH = enum.auto()
    RESTARTS = enum.auto()
    INSTANCES = enum.auto()
    LAST_INSTANCES = enum.auto()
    """Ends one of the two that the stage before has started."""
    ALLOCATIONS = enum.auto()
    """Last, as the device plugin API has no call that gives a device back."""


@dataclass(frozen=True)
class Rule:
    name: str
    """Users keep it in their CI: never change one."""
    api: Api
    requirement: str
    consequence: str
    """What a user sees on a real node if it is broken."""
    judge: Judge
    stage: Stage
    is_advice: bool


def rules_of(api: Api) -> Callable[..., Callable[[Judge], Rule]]:
    def rule(
        name: str, requirement: str, consequence: str, stage: Stage = Stage.CALM, advice: bool = False
    ) -> Callable[[Judge], Rule]:
        return lambda judge: Rule(name, api, requirement, consequence, judge, stage, advice)

    return rule


dra_rule, plugin_rule = rules_of(Api.DRA), rules_of(Api.DEVICE_PLUGIN)


@dataclass(frozen=True)
class Result:
    rule: Rule
    outcome: Outcome
    summary: str
    calls: tuple[str, ...] = ()
    output: tuple[str, ...] = ()
    """The driver's last lines."""
    seconds: float = 0
    is_expected: bool = False
    """A failure that the user has excused."""


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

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
