"""What was among the input and was not read as a manifest, and how a manifest is told from other YAML and JSON."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from kubedevice.manifests.codes import Code
from kubedevice.model.phrases import some


class Skip(StrEnum):
    """Why a file or directory was skipped."""

    TEMPLATE = "template"
    PATCH = "patch"
    UNREADABLE = "unreadable"
    CHART = "chart"
    KUSTOMIZATION = "kustomization"
    NOT_A_MANIFEST = "not-a-manifest"
    EMPTY = "empty"
    HIDDEN = "hidden"
    VENDORED = "vendored"
    EXCLUDED = "excluded"

    @property
    def phrase(self) -> str:
        """What follows `skipped as` in a message."""
        return _PHRASES.get(self, self.value)


_PHRASES = {
    Skip.TEMPLATE: "unrendered",
    Skip.PATCH: "a patch",
    Skip.CHART: "a chart's own",
    Skip.KUSTOMIZATION: "a kustomization's own",
    Skip.NOT_A_MANIFEST: "no manifest",
}


class Complaint(NamedTuple):
    """The finding that a skipped file causes. Line 0 is the file as a whole."""

    code: Code
    message: str
    is_error: bool = True
    line: int = 0


class Skipped(NamedTuple):
    """A file or a directory that was not read as a manifest."""

    path: str
    reason: Skip
    complaint: Complaint | None = None


def summarize(skipped: Iterable[Skipped]) -> list[str]:
    """A line for each reason, with the first few paths."""
    paths = defaultdict(list)
    for each in skipped:
        paths[each.reason].append(each.path)
    return [f"skipped {len(paths[each])} as {each.phrase}: {some(paths[each])}" for each in Skip if each in paths]


_HEADER = re.compile(r"""(^|[{,])[ \t-]*["']?(apiVersion|kind)["']?\s*:""", re.MULTILINE)
# Go's and Jinja's.
_TEMPLATE_ACTION = re.compile(r"\{[{%]")
# JSON with comments, as in tsconfig.json, and YAML with tags, as in CloudFormation.
_OTHER_DIALECT = re.compile(r"(^|\s)(//|/\*|!!?\w)")


def looks_like_manifest(document: Any) -> bool:
    """Whether it was meant as a Kubernetes object, even if its `apiVersion` or `kind` is missing or misspelled."""
    if isinstance(document, list):
        return any(map(looks_like_manifest, document))
    if not isinstance(document, dict):
        return False
    keys = {str(key).lower() for key in document}
    has_header = not keys.isdisjoint({"apiversion", "kind"})
    signs = keys & {"apiversion", "kind", "metadata", "spec"}
    return len(signs) > 1 or (has_header and "items" in keys)


def reason_not_to_parse(text: str, line: int) -> Skip | None:
    """What a file that does not parse at that line is, unless it is simply broken."""
    if not _HEADER.search(text):
        return Skip.NOT_A_MANIFEST if _TEMPLATE_ACTION.search(text) or _OTHER_DIALECT.search(text) else None
    # Further away, an action may be only the text of a ConfigMap.
    nearby = text.split("\n", line)[:line][-3:]
    return Skip.TEMPLATE if any(map(_TEMPLATE_ACTION.search, nearby)) else None
