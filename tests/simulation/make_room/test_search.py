"""Holds the search against brute force, and its steps against every choice of a scheduler. ROOM_SEEDS runs more."""

import os
from collections import Counter

from kubedevice.analysis.inputs import gather
from kubedevice.analysis.planning import answer
from kubedevice.analysis.question import Question
from kubedevice.manifests.files import InputFile
from tests.simulation.make_room.small_clusters import draw, endings, fewest_moves, manifests
from tests.support.manifests import as_json

SEEDS = int(os.environ.get("ROOM_SEEDS", 80))


def answer_for(case):
    inputs = gather([InputFile("input.json", as_json(manifests(case)))], None, None)
    question = Question(
        pod="w-0" * (case.is_pending and bool(case.rival)), make_room=True, within="rack" if case.in_rack else None
    )
    return answer(inputs, question, lambda *_: None)


def test_the_moves_are_the_fewest_and_no_choice_of_the_scheduler_spoils_their_steps():
    seen = Counter()
    for seed in range(SEEDS):
        case = draw(seed)
        fewest, plan = fewest_moves(case), answer_for(case)
        assert (len(plan.moves), plan.fits, plan.room.proven) == (fewest or 0, fewest is not None, True), seed
        seen[fewest] += 1
        seen.update({each.action for each in plan.room.steps})
        seen["chain"] += bool({x.to_node for x in plan.moves} & {x.from_node for x in plan.moves})
        for placed in endings(case, plan.room.steps) if plan.room.steps else ():
            assert placed, seed
            homes = {pod.name: home for pod, home in placed}
            assert homes.keys() >= {pod.name for pod in (*case.wanted, *dict(case.running))}, seed
            steered = [each for each in plan.moves if each.pod not in plan.room.unsteered]
            assert all(homes[each.pod.removeprefix("default/")] == each.to_node for each in steered), seed
    assert all(seen[each] for each in (None, 0, 1, 2, 3, "chain", "taint")), seen
