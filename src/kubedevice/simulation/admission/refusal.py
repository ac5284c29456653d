"""What an admission plugin raises."""

from collections.abc import Sequence
from functools import partial

from kubedevice.model.meta import Object
from kubedevice.model.phrases import nearest
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Outcome, Verdict


class Refused(Exception):
    """The API server would not create the object. The text is what it says after `is forbidden: ` or `is invalid: `."""

    def __init__(
        self,
        code: str,
        message: str,
        by: Object | None = None,
        fixes: Sequence[FixSequence] = (),
        subject: str = "the pod",
        is_invalid: bool = False,
    ) -> None:
        """`by` is the object whose rule it breaks, and `fixes` are the changes that are worth trying."""
        super().__init__(message)
        self.code, self.by, self.fixes, self.subject, self.is_invalid = code, by, fixes, subject, is_invalid

    def outcome(self) -> Outcome:
        who = f"the {type(self.by).__name__} {self.by.full_name}" if self.by else "admission"
        what = f"has defaults that make {self.subject} invalid" if self.is_invalid else f"refuses {self.subject}"
        return Outcome(Verdict.DOES_NOT_FIT, f"{who} {what}: {self}", code=self.code)


def absent_class(kind: type[Object], name: str, listers: Listers, code: str, message: str, field: str) -> str:
    """The doubt over a class that the pod's `field` names and the input lacks. Raises Refused if the cluster does."""
    outcome = listers.absent(kind, name, code, message)
    if outcome and outcome.verdict is Verdict.DOES_NOT_FIT:
        changes = [
            Change(f"do without the {kind.__name__} {name}", partial(_naming, field, ""), FixKind.DROP_CLASS_NAME)
        ]
        if close := nearest(name, [each.name for each in listers.list(kind)]):
            text = f"use the {kind.__name__} {close}"
            changes.insert(0, Change(text, partial(_naming, field, close), FixKind.CORRECT_CLASS_NAME))
        raise Refused(code, message, fixes=[changes])
    return outcome.message if outcome else ""


def _naming(field: str, name: str, candidate: Candidate) -> Candidate:
    return candidate.with_spec(**{field: name})
