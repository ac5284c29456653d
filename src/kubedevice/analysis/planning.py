"""Answers `plan` and `why` for gathered input, with as many passes over the pods as the question takes."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from kubedevice.analysis.answering import Answering, Progress
from kubedevice.analysis.answers import Plan, ReleaseUsed
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.question import Question
from kubedevice.analysis.release import in_release
from kubedevice.model.problems import InputError
from kubedevice.model.slices import ResourceSlice
from kubedevice.simulation.planner import Planner


def answer(inputs: Inputs, question: Question, progress: Progress) -> Plan:
    """Places the pods and reports those that are asked about. Raises InputError."""
    return answer_with_state(inputs, question, progress)[0]


def answer_with_state(inputs: Inputs, question: Question, progress: Progress) -> tuple[Plan, Planner]:
    """The answer, and the planner as the plan leaves it. Raises InputError."""
    question.check()
    if question.scheduler_config is None:
        inputs.refuse_scheduler_configs()
    stored = in_release(inputs, question.release, question.feature_gates)
    needed = None
    if (node := question.nodes_needed) is not None:
        from kubedevice.analysis.nodes_needed import nodes_needed, with_needed_nodes

        needed = nodes_needed(question, node, partial(_placed, stored, progress=_one_stage(progress, "counting nodes")))
        question = with_needed_nodes(question, needed)
    plan, planner = _placed(stored, question, progress)
    plan = structs.replace(plan, nodes_needed=needed)
    if question.policy == "pack":
        from kubedevice.analysis.packing import packing

        usual = replace(question, policy="default", explain=False, headroom=False)
        other, placer = _placed(stored, usual, _one_stage(progress, "placing by the default policy"))
        worth = {"pack": packing(plan, planner.snapshot), "default": packing(other, placer.snapshot)}
        plan = structs.replace(plan, packing=worth)
    return _with_gate_causes(plan, inputs, stored, question, progress), planner


def why_from(planner: Planner, inputs: Inputs, stored: Inputs, progress: Progress) -> Plan:
    """What `why` says of the pending pods, given a planner of `stored` with at most its running pods in place."""
    question = Question(explain=True, only_pending=True)
    return _with_gate_causes(_placed(stored, question, progress, planner)[0], inputs, stored, question, progress)


def _with_gate_causes(plan: Plan, inputs: Inputs, stored: Inputs, question: Question, progress: Progress) -> Plan:
    if not question.explain or not stored.gates_lacked:
        return plan
    from kubedevice.analysis.gate_causes import with_gate_causes

    ask = partial(_with_more_gates, inputs, question, progress)
    return with_gate_causes(plan, stored.gates_lacked, stored.configuration, ask)


def _placed(
    stored: Inputs, question: Question, progress: Progress, planner: Planner | None = None
) -> tuple[Plan, Planner]:
    """One pass over the pods, for input that `in_release` has prepared."""
    answering = Answering(stored, question, progress, planner)
    plan = structs.replace(answering.plan(), release=ReleaseUsed.of(stored.configuration), policy=question.policy)
    if maker := answering.room_maker:
        if doubt := maker.doubt(plan):
            plan, planner = _placed(stored, replace(question, make_room=False), progress)
            return structs.replace(plan, moves=(), room=doubt), planner
        plan = maker.added_to(plan)
    return plan, answering.planner


def _one_stage(progress: Progress, stage: str) -> Progress:
    return lambda _, done, total: progress(stage, done, total)


def _with_more_gates(inputs: Inputs, question: Question, progress: Progress, gates: str) -> Plan | None:
    # The drivers then publish anew, so what the scheduler last said of a pod no longer holds.
    inputs = replace(inputs, changed_kinds=inputs.changed_kinds | {ResourceSlice})
    question = replace(question, explain=False, make_room=False, feature_gates=f"{question.feature_gates},{gates}")
    try:
        return answer(inputs, question, progress)
    except InputError:
        return None
