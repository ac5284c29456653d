"""What a rule is, and what its result is."""

import enum
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from kubedevice.conformance.harness import Api, Harness

Outcome = Literal["pass", "fail", "warn", "skip"]
Judge = Callable[[Harness], Awaitable[str | None]]
"""Passes by returning, perhaps with a remark."""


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
    """The driver's last, as the device plugin API has no call that gives a device back."""
    CONTROLLER = enum.auto()
    """These need no driver."""


@dataclass(frozen=True)
class Rule:
    """One thing that a kubelet expects of a driver, with the function that judges it."""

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
    """Makes the decorator that turns a function into a rule of that API."""

    def rule(
        name: str, requirement: str, consequence: str, stage: Stage = Stage.CALM, advice: bool = False
    ) -> Callable[[Judge], Rule]:
        return lambda judge: Rule(name, api, requirement, consequence, judge, stage, advice)

    return rule


dra_rule, plugin_rule = rules_of(Api.DRA), rules_of(Api.DEVICE_PLUGIN)


@dataclass(frozen=True)
class Result:
    """How a rule ended, with the evidence if it did not pass."""

    rule: Rule
    outcome: Outcome
    summary: str
    calls: tuple[str, ...] = ()
    output: tuple[str, ...] = ()
    """The driver's last lines."""
    seconds: float = 0
    is_expected: bool = False
    """A failure that the user has excused."""
