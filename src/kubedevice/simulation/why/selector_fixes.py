"""Edits to a selector that reads what devices do not have.

Each sequence ends by dropping the condition as it was written, so that no later step edits what an earlier one wrote.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from kubedevice import cel
from kubedevice.allocator.explain import Seen, selectors
from kubedevice.model.claims import RequestSpec
from kubedevice.model.slices import CelSelector, Selector
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence


def with_part(old: str, new: str, request_spec: RequestSpec) -> RequestSpec:
    """Replaces one operand of a selector's `&&`, or drops it."""
    rewritten = (
        [new if part == old else part for part in selectors.parts_of(each.cel.expression)]
        for each in request_spec.selectors
    )
    joined = (" && ".join(filter(None, parts)) for parts in rewritten)
    return replace(request_spec, selectors=tuple(Selector(CelSelector(each)) for each in joined if each))


def selector_repairs(expression: str, seen: Seen) -> list[FixSequence]:
    """For a selector that fails on some devices: its names corrected, a guard, or else the condition dropped."""
    sequences = list(respellings(expression, seen))
    corrected = {read for read, _ in selectors.misspelt(expression, seen)}
    for read in selectors.single_reads(expression):
        if read not in corrected and any(cel.value_of(read, *each) is None for each in seen):
            parts = _parts_reading(expression, read)
            guarding = _guarding(parts, read, seen) if selectors.values_of(read, seen) else []
            sequences.append([*guarding, _dropping(parts)])
    return sequences


def respellings(expression: str, seen: Seen) -> Iterator[FixSequence]:
    """For each name that no device has and that is close to one that some have."""
    for read, meant in selectors.misspelt(expression, seen):

        def respell(old: str, read: cel.Read = read, meant: cel.Read = meant) -> str:
            return selectors.respelt(old, read, meant) if read in selectors.single_reads(old) else old

        parts = _parts_reading(expression, read)
        text = f"read `{selectors.path_of(meant)}` in place of `{selectors.path_of(read)}`"
        yield [
            _rewriting(text, respell, FixKind.CORRECT_SELECTOR),
            *_changing(parts, read, list(selectors.nearer_conditions(respell(parts[-1]), seen))),
            _dropping(parts),
        ]


def _parts_reading(expression: str, read: cel.Read) -> list[str]:
    return [each for each in selectors.parts_of(expression) if read in selectors.single_reads(each)] or [expression]


def _guarding(parts: Sequence[str], read: cel.Read, seen: Seen) -> FixSequence:
    guard = selectors.guard_for(read)

    def begin(old: str) -> str:
        return f"{guard} && ({old}\n)" if parts[0] in (old, *selectors.parts_of(old)) else old

    nearer = [f"{guard} && {each}" for each in selectors.nearer_conditions(parts[-1], seen)]
    return [
        _rewriting(f"begin the selector with `{guard} &&`", begin, FixKind.GUARD_SELECTOR),
        *_changing(parts, read, nearer),
    ]


def _changing(parts: Sequence[str], read: cel.Read, conditions: Sequence[str]) -> FixSequence:
    return [
        _replacing(
            f"change the condition on {read.identifier} to `{selectors.one_line(each)}`",
            dict.fromkeys(parts, each),
            FixKind.CHANGE_CONDITION,
        )
        for each in conditions
        if len(parts) == 1
    ]


def _dropping(parts: Sequence[str]) -> Change:
    text = "drop " + " and ".join(f"`{selectors.one_line(each)}`" for each in parts)
    return _replacing(text, dict.fromkeys(parts, ""), FixKind.DROP_CONDITION)


def _replacing(text: str, parts: dict[str, str], kind: FixKind) -> Change:
    def edit(request_spec: RequestSpec) -> RequestSpec:
        for old, new in parts.items():
            request_spec = with_part(old, new, request_spec)
        return request_spec

    return Change(text, partial(Candidate.with_every_request, edit=edit), kind)


def _rewriting(text: str, rewrite: Callable[[str], str], kind: FixKind) -> Change:
    def edit(request_spec: RequestSpec) -> RequestSpec:
        rewritten = (Selector(CelSelector(rewrite(each.cel.expression))) for each in request_spec.selectors)
        return replace(request_spec, selectors=tuple(rewritten))

    return Change(text, partial(Candidate.with_every_request, edit=edit), kind)
