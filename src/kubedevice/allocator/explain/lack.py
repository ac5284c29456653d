"""How many devices a node lacks for all of a pod's requests together, however they are split."""

from collections.abc import Sequence
from functools import lru_cache

from kubedevice.allocator.explain.funnel import Funnel, Stage, Survey
from kubedevice.allocator.problem import members


def pooled_lack(survey: Survey) -> tuple[Stage, int] | None:
    """The first check that leaves too few devices for all the requests, and by how many. None if there is none.

    A request with alternatives counts by the one that gets farthest.
    """
    chosen = [max(funnels, key=_reach) for funnels in survey.funnels]
    for stage in sorted({Stage.CLASS, *(step.stage for each in chosen for step in each.steps)}):
        if stage is Stage.VISIBLE and any(each.steps[0].after for each in chosen):
            continue  # too few devices of any sort are too few of the class
        wants, missing = [], 0
        for funnel in chosen:
            devices = next(step.after for step in reversed(funnel.steps) if step.stage <= stage)
            reusable = devices if funnel.alternative.admin else devices & survey.view.shareable
            wanted = max(0, funnel.wanted - reusable.bit_count())
            wants.append((devices & ~reusable, wanted))
            missing += wanted
        if missing := missing - _most_matched(tuple(wants)):
            return stage, missing
    return None


def _reach(funnel: Funnel) -> tuple[int, int]:
    if not funnel.is_short:
        return Stage.TOGETHER, -funnel.wanted
    return funnel.failing_step.stage, funnel.failing_step.after.bit_count() - funnel.wanted


@lru_cache(maxsize=1024)
def _most_matched(wants: Sequence[tuple[int, int]]) -> int:
    """How many devices can be given out at most, each to one request. A want is its candidates and its count."""
    owners: dict[int, int] = {}

    def give(request: int, asked: set[int]) -> bool:
        asked.add(request)
        candidates = list(members(wants[request][0]))
        device = next((each for each in candidates if each not in owners), None)
        if device is None:  # another request may be able to do with a different device
            device = next((x for x in candidates if owners[x] not in asked and give(owners[x], asked)), None)
        if device is not None:
            owners[device] = request
        return device is not None

    for request, (_, count) in enumerate(wants):
        while count and give(request, set()):
            count -= 1
    return len(owners)
