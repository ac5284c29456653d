"""Asks `adjust_container`, and turns its answers into changes of the containers' cpusets."""

import dataclasses
import logging
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby

from kubedevice.sdk.api.containers import Adjustment, Container
from kubedevice.sdk.api.driver import Driver, call
from kubedevice.sdk.api.errors import DriverError, a_type
from kubedevice.wire.nri import Cpuset

log = logging.getLogger(__name__)

Updates = dict[str, Cpuset]
_MOST_CPUS = 1 << 16


class Adjuster:
    """Knows the node's containers, as they are once the runtime has applied our answers.

    Changes go out only in answers to the runtime. containerd 1.7 can deadlock on one that it has not asked for.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._containers: dict[str, Container] = {}
        self._is_behind = False
        """Whether all have yet to be asked for again."""
        self._missed: set[str] = set()
        """Those that the next answer is to catch up on."""

    def has_grants(self) -> bool:
        return any(each.grants for each in self._containers.values())

    def note(self, container: Container) -> None:
        """For one that may have been created without an adjustment, or whose grants were not known."""
        known = self._containers.get(container.id)
        if not known or len(known.grants) < len(container.grants):
            self._containers[container.id] = dataclasses.replace(known or container, grants=container.grants)
            self._missed |= self._containers.keys() if container.grants else {container.id}
            self._is_behind = True

    async def synchronize(self, containers: Iterable[Container]) -> Updates:
        self._containers = {each.id: each for each in containers}
        return await self._catch_up()

    async def adjust(self, container: Container) -> Updates:
        """For a container that is being created or resized, and the others. Raises DriverError."""
        containers = self._containers | {container.id: container}
        answers = {container.id: await self._ask(container, containers)}
        if container.grants or answers[container.id].others:
            for key, each in containers.items():
                answers[key] = answers.get(key) or await self._ask(each, containers)
        missed, self._missed = (self._missed & containers.keys()) - answers.keys(), set()
        return self._apply(containers, answers | await self._ask_if_possible(missed, containers))

    async def remove(self, container_id: str) -> Updates:
        self.forget(container_id)
        return await self._catch_up() if self._is_behind else {}

    def forget(self, container_id: str) -> None:
        gone = self._containers.pop(container_id, None)
        self._is_behind |= bool(gone and gone.grants)

    async def _catch_up(self) -> Updates:
        self._is_behind, self._missed, containers = True, set(), dict(self._containers)
        answers = await self._ask_if_possible(containers, containers)
        self._is_behind = len(answers) < len(containers)
        return self._apply(containers, answers)

    async def _ask_if_possible(self, keys: Iterable[str], containers: Mapping[str, Container]) -> dict[str, Adjustment]:
        """There is nothing to refuse here, so a failure for one container does not keep the others as they are."""
        answers = {}
        for key in keys:
            try:
                answers[key] = await self._ask(containers[key], containers)
            except DriverError as error:
                log.warning("%s", error)
        return answers

    async def _ask(self, container: Container, containers: Mapping[str, Container]) -> Adjustment:
        others = tuple(each for key, each in containers.items() if key != container.id)
        try:
            given = dataclasses.replace(container, others=others)
            answer = await call(self._driver, "adjust_container", list(container.grants), given)
            return checked(answer, {each.id for each in others})
        except (DriverError, ValueError) as error:
            cause = error if isinstance(error, DriverError) else f"adjust_container() returned {error}"
            pod = container.pod
            raise DriverError(f"for the container {container.name} of {pod.namespace}/{pod.name}, {cause}") from error

    def _apply(self, containers: dict[str, Container], answers: Mapping[str, Adjustment]) -> Updates:
        self._containers = adjusted(containers, answers)
        changes = {key: _change(containers[key], each) for key, each in self._containers.items()}
        return {key: each for key, each in changes.items() if each != Cpuset()}


def checked(answer: object, others: Collection[str]) -> Adjustment:
    """A driver's answer, with frozen sets. Raises ValueError."""
    if answer is None:
        return Adjustment()
    if not isinstance(answer, Adjustment):
        raise ValueError(f"{a_type(answer)} in place of an Adjustment")
    if not isinstance(answer.others, Mapping):
        raise ValueError(f"{a_type(answer.others)} as others, which must map container ids to Adjustments")
    for key in answer.others:
        if key not in others:
            raise ValueError(f"{key!r} in others, which is not the id of one of container.others")
    return Adjustment(
        cpus=_numbers(answer.cpus, "cpus"),
        memory_nodes=_numbers(answer.memory_nodes, "memory_nodes"),
        others={key: checked(each, ()) for key, each in answer.others.items()},
    )


def _numbers(given: object, what: str) -> frozenset[int] | None:
    if given is None:
        return None
    if not isinstance(given, Collection) or isinstance(given, str | bytes) or len(given) > _MOST_CPUS:
        raise ValueError(f"{a_type(given)} as {what}, which must be numbers, such as {{2, 3}}")
    if not given:
        raise ValueError(f"no {what} at all, which a runtime would take as no limit")
    for each in given:
        if isinstance(each, bool) or not isinstance(each, int) or not 0 <= each < _MOST_CPUS:
            raise ValueError(f"{each!r} among {what}, which must be whole numbers from 0 to {_MOST_CPUS - 1}")
    return frozenset(given)


def adjusted(containers: Mapping[str, Container], answers: Mapping[str, Adjustment]) -> dict[str, Container]:
    """The containers with the answers applied. A container's own goes last, and so wins."""
    result = dict(containers)
    for key, each in (*(pair for answer in answers.values() for pair in answer.others.items()), *answers.items()):
        cpus, nodes = each.cpus or result[key].cpus, each.memory_nodes or result[key].memory_nodes
        result[key] = dataclasses.replace(result[key], cpus=frozenset(cpus), memory_nodes=frozenset(nodes))
    return result


def _change(old: Container, new: Container) -> Cpuset:
    pairs = (old.cpus, new.cpus), (old.memory_nodes, new.memory_nodes)
    return Cpuset(*("" if before == after else cpu_list(after) for before, after in pairs))


def cpu_list(numbers: Iterable[int]) -> str:
    """In the kernel's list format, such as `0-3,8`."""
    runs = ([each for _, each in run] for _, run in groupby(enumerate(sorted(numbers)), lambda it: it[1] - it[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def parse_cpu_list(text: str) -> frozenset[int]:
    ranges = (each.split("-") for each in text.split(",") if each.strip())
    return frozenset(number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1))
