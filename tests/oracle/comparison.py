"""Holds the answers of `kubedevice.plan` for a case against the oracle's."""

import json
import zlib
from typing import NamedTuple

import kubedevice
from kubedevice.model.quantity import Quantity
from tests.oracle import defects
from tests.oracle.features import without
from tests.oracle.generator import FEATURES, HOSTNAME
from tests.oracle.upstream import Question


class Turn(NamedTuple):
    """One pod of a case, with our answer."""

    pod: str
    question: Question
    verdict: str
    node: str
    outcome: dict
    """In the form of the oracle's."""


def checksum(value):
    return f"{zlib.crc32(json.dumps(value, sort_keys=True).encode()):08x}"


def devices(outcome):
    """One line: the verdict, or each claim's devices with what they consume."""

    def result(each):
        words = [f"{each['request']}={each['driver'].partition('.')[0]}/{each['pool']}/{each['device']}"]
        words += [word for word in ("adminAccess", "shareID") if each.get(word)]
        amounts = sorted(each.get("consumedCapacity", {}).items())
        return " ".join([*words, *(f"{name}:{Quantity(Quantity.parse(x).nanos)}" for name, x in amounts)])

    claims = (", ".join(map(result, each["devices"]["results"])) for each in outcome.get("allocations", []))
    return "; ".join(claims) or outcome["verdict"]


def summary(outcome):
    """The devices, and a checksum of all else in the allocations: config, node selector, tolerations and so on."""
    if "allocations" not in outcome:
        return outcome["verdict"]

    def rest(fields):
        return {key: value for key, value in fields.items() if key not in ("shareID", "consumedCapacity")}

    return f"{devices(outcome)} #{checksum(json.loads(json.dumps(outcome['allocations']), object_hook=rest))}"


def summaries(answer):
    """An answer of the oracle, as it is recorded."""
    return {node: sorted({*map(summary, outcomes)}) for node, outcomes in answer.items()}


def turns(case):
    """Plans the case once. Each pod's question has the devices that we gave to the pods before it."""
    plan = kubedevice.plan(case.manifests, release=case.release, feature_gates=case.flags).to_dict()
    answers = {each["name"]: each for each in plan["pods"]}
    stored = _as_stored(case)
    pending = {each["metadata"]["name"]: each for each in stored if each["kind"] == "ResourceClaim"}
    pending = {name: claim for name, claim in pending.items() if "status" not in claim}
    nodes = [each for each in stored if each["kind"] == "Node"]
    cluster = [each for each in stored if each["kind"] not in ("Node", "Pod") and each not in pending.values()]
    for pod in (each for each in stored if each["kind"] == "Pod"):
        name, entries = pod["metadata"]["name"], pod["spec"]["resourceClaims"]
        wanted = pod["spec"].get("nodeSelector", {}).get(HOSTNAME)
        claims = [pending[each["resourceClaimName"]] for each in entries]
        allowed = [each for each in nodes if wanted in (None, each["metadata"]["name"])]
        question = Question(case.release, case.gates, [*allowed, *cluster, *claims])
        answer = answers[name]
        outcome = {key: answer[key] for key in ("verdict", "message") if key in answer}
        if "allocations" in answer:
            outcome["allocations"] = allocations = [answer["allocations"][each["name"]] for each in entries]
            cluster += [x | {"status": {"allocation": y}} for x, y in zip(claims, allocations, strict=True)]
        yield Turn(name, question, answer["verdict"], answer.get("node", ""), outcome)


def _as_stored(case):
    """The API server drops the fields of a new object whose gate is off."""
    manifests = case.manifests
    if not any("resourceVersion" in each["metadata"] for each in manifests):
        for feature, (_, gate, valid_if_dropped) in FEATURES.items():
            if valid_if_dropped and case.gates.get(gate) is False:
                manifests = without(feature, manifests)
    return manifests


def agrees(turn, expected, describe=summary):
    """Whether our answer is one that kube-scheduler could reach from these outcomes, which are by node."""
    if turn.verdict == "error":
        return any("error" in each for each in expected.values())
    if turn.verdict == "does-not-fit":
        return all("does-not-fit" in each for each in expected.values())
    stops = any(each == ["error"] for each in expected.values())
    return turn.verdict == "fits" and not stops and describe(turn.outcome) in expected.get(turn.node, [])


def modelled(question, with_defects):
    """By node, the devices that the plain allocator gives."""
    nodes = question.of_kind("Node")
    return {each["metadata"]["name"]: [devices(defects.allocate(question, each, with_defects))] for each in nodes}


def reproduces(question, expected, with_defects):
    found = modelled(question, with_defects)
    return all(found[node][0] in [each.partition(" #")[0] for each in expected[node]] for node in expected)


def excuses(turn, expected):
    """The defects of upstream that account for a difference. Empty if they do not."""
    needed = defects.defects_of(turn.question.release)
    if not reproduces(turn.question, expected, needed) or not agrees(turn, modelled(turn.question, []), devices):
        return []
    if reproduces(turn.question, expected, []):
        return []  # The difference is in the rest of the allocation, which no defect bears on.
    # The first makes the search far larger, so the others are quicker to try without it.
    for spare in sorted(needed, key=lambda each: each is not defects.Defect.DEVICE_TWICE):
        if reproduces(turn.question, expected, fewer := [each for each in needed if each is not spare]):
            needed = fewer
    return needed
