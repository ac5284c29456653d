"""Edits to a pod's claims that might let it fit. None is offered until it has been tried."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from kubedevice.allocator.explain import Miss, conditions
from kubedevice.allocator.explain.funnel import Funnel, Stage, Step, Survey, one_line, parts_of
from kubedevice.allocator.explain.shortfall import taint_text, untolerated_taints
from kubedevice.allocator.explain.supply import offers_of
from kubedevice.model.claims import MAX_RESULTS, CapacityRequirements, Constraint, DeviceClaim, Wish
from kubedevice.model.core import Taint, Toleration
from kubedevice.model.phrases import counted, nearest, some
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import CelSelector, Selector
from kubedevice.placement.why.draft import Change, Draft

Ladder = list[Change]
"""Ever larger steps in one direction. Only the first that works is offered."""


def toleration_of(taint: Taint) -> Toleration:
    return Toleration(taint.key, "Equal" if taint.value else "Exists", taint.value, taint.effect)


def claim_ladders(draft: Draft, miss: Miss, names: Sequence[str]) -> Iterator[Ladder]:
    """The least drastic first."""
    survey = miss.survey
    editors = [
        _WishEditor(survey, funnel, claim, survey.label(names, need, option))
        for need in miss.needs
        if (claim := survey.demand.requests[need][0]) < len(draft.pending)
        for option, funnel in enumerate(survey.funnels[need])
    ]
    for ladders in (_WishEditor.tolerations, _WishEditor.capacities, _WishEditor.counts):
        yield from (ladder for editor in editors for ladder in ladders(editor) if ladder)
    owners = [(index, each) for index, claim in enumerate(draft.pending) for each in claim.constraints]
    for rule in miss.rules or sorted({rule for editor in editors for rule in editor.rules}):
        index, constraint = owners[rule]
        scope = f" for {some(constraint.requests)}" if constraint.requests else ""
        text = f"drop the constraint on {survey.attribute_of(rule)}{scope}"
        yield [Change(text, partial(Draft.with_claim, index=index, edit=partial(_without_constraint, constraint)))]
    yield from (ladder for editor in editors for ladder in editor.selectors())


def request_removals(draft: Draft, miss: Miss, names: Sequence[str]) -> Iterator[Ladder]:
    """Never of the only request: a pod without devices is no answer."""
    survey = miss.survey
    for need in reversed(miss.needs) if len(survey.funnels) > 1 else ():
        index, alternatives = survey.demand.requests[need]
        if index < len(draft.pending):
            edit = partial(_without_request, alternatives[0].name.partition("/")[0])
            yield [Change(f"drop {survey.label(names, need)}", partial(Draft.with_claim, index=index, edit=edit))]


def _without_constraint(constraint: Constraint, claim: DeviceClaim) -> DeviceClaim:
    return replace(claim, constraints=tuple(each for each in claim.constraints if each != constraint))


def _without_request(name: str, claim: DeviceClaim) -> DeviceClaim:
    return replace(claim, requests=tuple(each for each in claim.requests if each.name != name))


def _with_part(old: str, new: str, wish: Wish) -> Wish:
    """Replaces one operand of a selector's `&&`, or drops it."""
    rewritten = ([new if part == old else part for part in parts_of(each.cel.expression)] for each in wish.selectors)
    joined = (" && ".join(f"({part})" for part in parts if part) for parts in rewritten)
    return replace(wish, selectors=tuple(Selector(CelSelector(each)) for each in joined if each))


def _with_capacity(name: str, amount: Quantity | None, wish: Wish) -> Wish:
    others = {key: value for key, value in (wish.capacity.requests if wish.capacity else {}).items() if key != name}
    return replace(wish, capacity=CapacityRequirements(others if amount is None else others | {name: amount}))


class _WishEditor:
    def __init__(self, survey: Survey, funnel: Funnel, claim: int, label: str) -> None:
        self._survey, self._funnel, self._claim, self._label = survey, funnel, claim, label
        self._alternative = funnel.alternative
        self.rules = funnel.alternative.rules

    def _change(self, text: str, edit: Callable[[Wish], Wish]) -> Change:
        apply = partial(Draft.with_wish, index=self._claim, name=self._alternative.name, edit=edit)
        return Change(f"in {self._label}, {text}", apply)

    def _steps(self, stage: Stage) -> list[Step]:
        return [step for step in self._funnel.steps if step.stage is stage]

    def _of_class(self) -> int:
        return next(step.before for step in self._funnel.steps if step.stage > Stage.CLASS)

    def tolerations(self) -> Iterator[Ladder]:
        for taint in untolerated_taints(self._survey.view, self._alternative, self._of_class()):

            def edit(wish: Wish, added: Toleration = toleration_of(taint)) -> Wish:  # noqa: B008
                return replace(wish, tolerations=(*wish.tolerations, added))

            yield [self._change(f"tolerate the taint {taint_text(taint)}", edit)]

    def selectors(self) -> Iterator[Ladder]:
        for selector in self._alternative.wish.selectors:
            yield from _respellings(selector.cel.expression, self._survey.devices(self._of_class()))
        for step in self._steps(Stage.SELECTOR):
            part, seen = step.subject, self._survey.devices(step.before or self._of_class())
            name = ", ".join(read.identifier or read.field for read in conditions.single_reads(part))
            ladder = [
                self._change(f"change the condition on {name} to `{one_line(each)}`", partial(_with_part, part, each))
                for each in conditions.nearer_conditions(part, seen)
            ]
            yield [*ladder, self._change(f"drop `{one_line(part)}`", partial(_with_part, part, ""))]

    def capacities(self) -> Iterator[Ladder]:
        devices = self._of_class()
        for name, wanted in self._alternative.capacity.items():
            lower = sorted(
                {each for each in offers_of(self._survey.view, devices, name) if each < wanted}, reverse=True
            )
            ladder = [
                self._change(f"ask for {each} of {name}, not {wanted}", partial(_with_capacity, name, each))
                for each in lower[:8]
            ]
            yield [*ladder, self._change(f"do not ask for {name}", partial(_with_capacity, name, None))]

    def counts(self) -> Iterator[Ladder]:
        was = "all" if self._alternative.wants_all else self._funnel.wanted
        yield [
            self._change(
                f"ask for {counted(count, 'device')}, not {was}",
                partial(replace, allocation_mode="ExactCount", count=count),
            )
            for count in range(min(self._funnel.wanted - 1, MAX_RESULTS), 0, -1)
        ]


def class_changes(draft: Draft, missing: str, known: Sequence[str]) -> Iterator[Ladder]:
    """The nearest name, or else any of a few."""
    close = nearest(missing, known)
    for name in [close] if close else known[:8]:

        def edit(wish: Wish, name: str = name) -> Wish:
            return replace(wish, device_class_name=name) if wish.device_class_name == missing else wish

        yield [Change(f"use the device class {name}", partial(_with_every_wish, edit))]


def selector_repairs(expression: str, seen: conditions.Seen) -> Iterator[Ladder]:
    """For a selector that fails on some devices."""
    yield from _respellings(expression, seen)
    lacking = [read for read in conditions.single_reads(expression) if not conditions.all_have(read, seen)]
    if guard := " && ".join(map(conditions.presence_of, lacking)):
        yield [_rewriting(f"begin the selector with `{guard} &&`", expression, f"{guard} && ({expression}\n)")]


def _respellings(expression: str, seen: conditions.Seen) -> Iterator[Ladder]:
    for read, meant in conditions.misspelt(expression, seen):
        text = f"read `{conditions.path_of(meant)}` in place of `{conditions.path_of(read)}`"
        yield [_rewriting(text, expression, conditions.respelt(expression, read, meant))]


def _rewriting(text: str, old: str, new: str) -> Change:
    def edit(wish: Wish) -> Wish:
        selectors = (Selector(CelSelector(new)) if each.cel.expression == old else each for each in wish.selectors)
        return replace(wish, selectors=tuple(selectors))

    return Change(text, partial(_with_every_wish, edit))


def _with_every_wish(edit: Callable[[Wish], Wish], draft: Draft) -> Draft:
    for index, claim in enumerate(draft.pending):
        for name, _ in (each for request in claim.requests for each in request.alternatives()):
            draft = draft.with_wish(index, name, edit)
    return draft
