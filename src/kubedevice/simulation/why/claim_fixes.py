"""Edits to a pod's claims that might let it fit. None is offered until it has been tried."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from kubedevice.allocator.explain import Funnel, Miss, Seen, Stage, Survey, offers_of, selectors, untolerated_taints
from kubedevice.model.claims import MAX_RESULTS, CapacityRequirements, Constraint, DeviceClaim, RequestSpec
from kubedevice.model.core import Toleration
from kubedevice.model.phrases import counted, some
from kubedevice.model.quantity import Quantity
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence
from kubedevice.simulation.why.other_classes import DeviceClasses
from kubedevice.simulation.why.selector_fixes import respellings, with_part

_MOST_CLASSES = 8
_TAINTED = "first find out why the device is tainted, since that mostly means a fault or maintenance"


def request_fixes(candidate: Candidate, miss: Miss, labels: Sequence[str]) -> Iterator[FixSequence]:
    """Edits to the requests that the node cannot serve, the least drastic first."""
    editors = _editors(candidate, miss, labels)
    for sequences in (_RequestEditor.tolerations, _RequestEditor.capacities, _RequestEditor.counts):
        yield from (sequence for editor in editors for sequence in sequences(editor) if sequence)
    owners = [(index, each) for index, claim in enumerate(candidate.pending) for each in claim.constraints]
    seen = miss.survey.devices(miss.survey.view.reachable)
    for rule in miss.rules or sorted({rule for editor in editors for rule in editor.rules}):
        yield _constraint_fixes(*owners[rule], seen)
    yield from (sequence for editor in editors for sequence in editor.selectors())


def other_classes(candidate: Candidate, miss: Miss, labels: Sequence[str], index: DeviceClasses) -> list[FixSequence]:
    """Only for a class that has no device on the node."""
    return [editor.classes(index) for editor in _editors(candidate, miss, labels)] if miss.code == "class" else []


def request_removals(candidate: Candidate, miss: Miss, labels: Sequence[str]) -> Iterator[FixSequence]:
    """Never of the only request: a pod without devices is no answer."""
    survey = miss.survey
    for need in reversed(miss.needs) if len(survey.funnels) > 1 else ():
        index, alternatives = survey.demand.requests[need]
        if index < len(candidate.pending):
            edit = partial(_without_request, alternatives[0].request)
            yield [
                Change(
                    f"drop {survey.label(labels, need)}",
                    partial(Candidate.with_claim, index=index, edit=edit),
                    FixKind.DROP_REQUEST,
                )
            ]


def whole_claim_fixes(candidate: Candidate, index: int) -> Iterator[FixSequence]:
    """For a claim on which the scheduler fails outright: over the limit, or `All` where it cannot be had."""
    claim = candidate.pending[index]
    yield from (_constraint_fixes(index, each, ()) for each in claim.constraints)
    for name, request_spec in (each for request in claim.requests for each in request.alternatives()):
        was = request_spec.count or "all"
        yield [
            Change(
                f"in request {name}, {text}",
                partial(Candidate.with_request, index=index, name=name, edit=edit),
                FixKind.LOWER_COUNT,
            )
            for text, edit in _lower_counts(was, (request_spec.count or MAX_RESULTS + 1) - 1)
        ]


def _editors(candidate: Candidate, miss: Miss, labels: Sequence[str]) -> "list[_RequestEditor]":
    survey = miss.survey
    return [
        _RequestEditor(survey, funnel, claim, survey.label(labels, need, option))
        for need in miss.needs
        if (claim := survey.demand.requests[need][0]) < len(candidate.pending)
        for option, funnel in enumerate(survey.funnels[need])
    ]


def _lower_counts(was: int | str, most: int) -> Iterator[tuple[str, Callable[[RequestSpec], RequestSpec]]]:
    for count in range(min(most, MAX_RESULTS), 0, -1):
        yield (
            f"ask for {counted(count, 'device')}, not {was}",
            partial(replace, allocation_mode="ExactCount", count=count),
        )


def _constraint_fixes(index: int, constraint: Constraint, seen: Seen) -> FixSequence:
    attribute = constraint.match_attribute or constraint.distinct_attribute
    what = f"the constraint on {attribute}" + (f" for {some(constraint.requests)}" if constraint.requests else "")
    steps: list[tuple[str, Constraint | None]] = [(f"drop {what}", None)]
    if meant := selectors.correction(selectors.read_of("attributes", attribute), seen):
        name, field = (
            f"{meant.domain}/{meant.identifier}",
            "match_attribute" if constraint.match_attribute else "distinct_attribute",
        )
        steps.insert(0, (f"put {what} on {name}", replace(constraint, **{field: name})))
    return [
        Change(
            text,
            partial(Candidate.with_claim, index=index, edit=partial(_with_constraint, constraint, new)),
            FixKind.CORRECT_CONSTRAINT if new else FixKind.DROP_CONSTRAINT,
        )
        for text, new in steps
    ]


def _with_constraint(old: Constraint, new: Constraint | None, claim: DeviceClaim) -> DeviceClaim:
    return replace(claim, constraints=tuple(filter(None, (new if each == old else each for each in claim.constraints))))


def _without_request(name: str, claim: DeviceClaim) -> DeviceClaim:
    return replace(claim, requests=tuple(each for each in claim.requests if each.name != name))


def _with_capacity(name: str, instead: dict[str, Quantity], request_spec: RequestSpec) -> RequestSpec:
    others = {
        key: value
        for key, value in (request_spec.capacity.requests if request_spec.capacity else {}).items()
        if key != name
    }
    return replace(request_spec, capacity=CapacityRequirements(others | instead))


class _RequestEditor:
    def __init__(self, survey: Survey, funnel: Funnel, claim: int, label: str) -> None:
        self._survey, self._funnel, self._claim, self._label = survey, funnel, claim, label
        self._alternative = funnel.alternative
        self.rules = funnel.alternative.rules

    def _change(self, text: str, edit: Callable[[RequestSpec], RequestSpec], kind: FixKind) -> Change:
        apply = partial(Candidate.with_request, index=self._claim, name=self._alternative.name, edit=edit)
        return Change(f"in {self._label}, {text}", apply, kind)

    def _of_class(self) -> int:
        return next(step.before for step in self._funnel.steps if step.stage > Stage.CLASS)

    def tolerations(self) -> Iterator[FixSequence]:
        for taint in untolerated_taints(self._survey.view, self._alternative, self._of_class()):

            def edit(request_spec: RequestSpec, added: Toleration = Toleration.of(taint)) -> RequestSpec:  # noqa: B008
                return replace(request_spec, tolerations=(*request_spec.tolerations, added))

            yield [
                self._change(f"tolerate the taint {taint}", edit, FixKind.TOLERATE_DEVICE_TAINT)._replace(
                    caveat=_TAINTED
                )
            ]

    def selectors(self) -> Iterator[FixSequence]:
        for selector in self._alternative.request_spec.selectors:
            yield from respellings(selector.cel.expression, self._survey.devices(self._of_class()))
        for step in (each for each in self._funnel.steps if each.stage is Stage.SELECTOR):
            part, seen = step.subject, self._survey.devices(step.before or self._of_class())
            name = ", ".join(read.identifier or read.field for read in selectors.single_reads(part))
            sequence = [
                self._change(
                    f"change the condition on {name} to `{selectors.one_line(each)}`",
                    partial(with_part, part, each),
                    FixKind.CHANGE_CONDITION,
                )
                for each in selectors.nearer_conditions(part, seen)
            ]
            yield [
                *sequence,
                self._change(
                    f"drop `{selectors.one_line(part)}`", partial(with_part, part, ""), FixKind.DROP_CONDITION
                ),
            ]

    def capacities(self) -> Iterator[FixSequence]:
        devices = self._of_class()
        seen = self._survey.devices(devices)
        for name, wanted in self._alternative.capacity.items():
            lower = sorted(
                {each for each in offers_of(self._survey.view, devices, name) if each < wanted}, reverse=True
            )
            steps = [
                (f"ask for {each} of {name}, not {wanted}", {name: each}, FixKind.LOWER_CAPACITY) for each in lower[:8]
            ]
            if seen and (meant := selectors.correction(selectors.read_of("capacity", name, seen[0][0]), seen)):
                key = f"{meant.domain}/{meant.identifier}".removeprefix(f"{seen[0][0]}/")
                steps.append((f"ask for {key}, not {name}", {key: wanted}, FixKind.CORRECT_CAPACITY))
            steps.append((f"do not ask for {name}", {}, FixKind.DROP_CAPACITY))
            yield [self._change(text, partial(_with_capacity, name, instead), kind) for text, instead, kind in steps]

    def counts(self) -> Iterator[FixSequence]:
        was: int | str = "all" if self._alternative.wants_all else self._funnel.wanted
        yield [self._change(*each, FixKind.LOWER_COUNT) for each in _lower_counts(was, self._funnel.wanted - 1)]

    def classes(self, index: DeviceClasses) -> FixSequence:
        return [
            self._change(
                f"use the device class {each}", partial(replace, device_class_name=each), FixKind.OTHER_DEVICE_CLASS
            )
            for each in index.substitutes(self._alternative.device_class.name)[:_MOST_CLASSES]
        ]


def class_changes(missing: str, index: DeviceClasses) -> FixSequence:
    """For a class that does not exist: the one that was meant, or else any of a few of the same sort."""

    def use(name: str, request_spec: RequestSpec) -> RequestSpec:
        is_missing = request_spec.device_class_name == missing
        return replace(request_spec, device_class_name=name) if is_missing else request_spec

    return [
        Change(
            f"use the device class {name}",
            partial(Candidate.with_every_request, edit=partial(use, name)),
            FixKind.OTHER_DEVICE_CLASS,
        )
        for name in index.substitutes(missing)[:_MOST_CLASSES]
    ]
