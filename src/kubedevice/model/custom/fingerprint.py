"""Keeps fields that we do not read, and that may hold secrets, in a form by which an edit to them shows.

They travel as the raw spec of an otherwise empty pod template, of which a dump prints only a salted digest.
"""

import json
from collections.abc import Collection
from typing import Any

from kubedevice.model.meta import Json

_FILLED_IN = (("protocol", "TCP"), ("name", "kserve-container"))


def fingerprint(value: Any, without: Collection[str]) -> Json:
    """The JSON of a `PodTemplate` that stands for the value, less the fields of those names at any depth."""
    return {"spec": {"containers": [], "fields": json.dumps(_stated(value, without), sort_keys=True, default=str)}}


def _stated(value: Any, without: Collection[str]) -> Any:
    """A webhook writes out empty fields that a manifest leaves out."""
    if isinstance(value, list):
        return [_stated(each, without) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {str(name): _stated(each, without) for name, each in value.items() if name not in without}
    return {name: each for name, each in fields.items() if each and (name, each) not in _FILLED_IN}
