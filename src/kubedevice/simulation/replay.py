"""Finds the changes that let a rollout finish, each by playing it again with that change."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.model.workloads import DaemonSet, Deployment, RollingUpdate, StatefulSet, Strategy
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.rollout.controller import Controller
from kubedevice.simulation.rollout.deployment import surge_and_unavailable
from kubedevice.simulation.rollout.revisions import Rollout
from kubedevice.simulation.workloads import id_of

_NO_SURGE = Strategy("RollingUpdate", RollingUpdate(max_surge=0, max_unavailable=1))


def finishes(played: SchedulingQueue, rollout: Rollout) -> bool:
    """Plays the queue's whole scenario anew, with this rollout in place of the workload's own."""
    key, scenario = id_of(rollout.workload), played.planner.scenario
    planner = played.planner.restarted(dataclasses.replace(scenario, rollouts=scenario.rollouts | {key: rollout}))
    queue = SchedulingQueue(planner, played.within)
    queue.rollouts.failing = played.rollouts.failing
    for pod in queue:
        outcome = queue.review(pod, planner.decide(pod))
        if outcome.node:
            planner.commit(pod, outcome)
            queue.placed(pod, outcome)
        else:
            planner.leave_pending(pod)
            queue.refused(pod, outcome)
    return queue.rollouts.controllers[key].is_complete()


def released(rollout: Rollout) -> Rollout:
    """A paused rollout once it is resumed, or one with OnDelete once its pods are deleted one by one."""
    return _with_spec(rollout, paused=False, update_strategy=Strategy())


def with_strategy(rollout: Rollout, strategy: Strategy) -> Rollout:
    field = "strategy" if isinstance(rollout.workload, Deployment) else "update_strategy"
    return _with_spec(rollout, **{field: strategy})


def in_another_order(rollout: Rollout) -> Rollout:
    """The rollout with the old pods of each day reversed. A ReplicaSet does not tell apart pods of a like age."""

    def reordered(pods: Sequence[Pod]) -> list[Pod]:
        days = groupby(pods, key=lambda each: each.metadata.creation_timestamp[:10])
        return [pod for _, of_day in days for pod in reversed(list(of_day))]

    return dataclasses.replace(rollout, old=[dataclasses.replace(x, pods=reordered(x.pods)) for x in rollout.old])


def fixes(played: SchedulingQueue, controller: Controller) -> list[str]:
    """The changes with which a rollout that has stopped would finish."""
    return [text for text, rollout in _candidates(controller) if finishes(played, rollout)]


def _candidates(controller: Controller) -> Iterator[tuple[str, Rollout]]:
    rollout = controller.rollout
    workload, given = rollout.workload, rollout.strategy.rolling_update or RollingUpdate()
    if rollout.is_held or not controller.outdated():
        return
    if isinstance(workload, Deployment) and rollout.strategy.type != "Recreate":
        if not surge_and_unavailable(rollout)[1]:
            strategy = Strategy("RollingUpdate", replace(given, max_unavailable=1))
            yield "set strategy.rollingUpdate.maxUnavailable to 1", with_strategy(rollout, strategy)
        # The API server refuses the two together.
        removal = " and remove any rollingUpdate" if rollout.strategy.rolling_update else ""
        text = f"set strategy.type to Recreate{removal}, which stops all old pods first"
        yield text, with_strategy(rollout, Strategy("Recreate"))
    elif isinstance(workload, DaemonSet) and given.max_surge not in (None, 0, "0%"):
        text = "set updateStrategy.rollingUpdate.maxSurge to 0 and maxUnavailable to 1"
        yield text, with_strategy(rollout, _NO_SURGE)
    elif isinstance(workload, StatefulSet):
        outdated = set(controller.outdated())
        if stuck := {each.pod.key: each.pod for each in controller.unready() if each in outdated}:
            old = [dataclasses.replace(x, pods=[pod for pod in x.pods if pod.key not in stuck]) for x in rollout.old]
            new = dataclasses.replace(rollout.new, pods=[pod for pod in rollout.new.pods if pod.key not in stuck])
            text = f"delete the pod {some([each.name for each in stuck.values()])} once the edit is applied"
            yield text, dataclasses.replace(rollout, old=old, new=new, leaving=[*rollout.leaving, *stuck.values()])


def _with_spec(rollout: Rollout, **fields: Any) -> Rollout:
    return dataclasses.replace(
        rollout, workload=replace(rollout.workload, spec=replace(rollout.workload.spec, **fields))
    )
