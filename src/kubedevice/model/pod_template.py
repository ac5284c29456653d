"""A workload's pod template."""

from typing import Any

import msgspec

from kubedevice.model.core import PodSpec
from kubedevice.model.meta import ObjectMeta, StrictStruct

RAW_SPEC = "kubedevice.io/raw"
"""The key under which `codec` passes in a template's `raw_spec`. It is never encoded."""
TEMPLATE_DIGEST = "kubedevice.io/template-digest"
"""The annotation that stands for all that a dump leaves out of a template."""


class PodTemplate(StrictStruct, frozen=True):
    """A core/v1 PodTemplateSpec."""

    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()
    raw_spec: Any = msgspec.field(default=None, name=RAW_SPEC)
    """The spec as JSON, with the fields that we do not model, since a change to any field starts a rollout."""
